"""Worker counts and sizes, as pure functions of the hardware."""

import math
from dataclasses import dataclass, replace

from agefair_ray.errors import UserError

_MIN_BATCH_SIZE_PER_WORKER = 32
_CPUS_PER_CPU_TRAINING_WORKER = 8
_MAX_CPUS_PER_GPU = 16
_CPUS_PER_GPU_INFERENCE_WORKER = 4
_MAX_INFERENCE_WORKERS_PER_GPU = 4
_MAX_THREADS_PER_INFERENCE_WORKER = 7
_LARGE_MODEL_BYTE_COUNT = 200_000_000
# Each running trial has a driver process on the head node.
_MAX_CONCURRENT_TRIALS = 16


@dataclass(frozen=True, kw_only=True)
class WorkerPoolSpec:
    """The number of worker processes in a pool, and the resources of each."""

    worker_count: int
    cpus_per_worker: float
    gpus_per_worker: float = 0

    @property
    def threads_per_worker(self) -> int:
        """The number of compute threads that fit in `cpus_per_worker`."""
        return max(1, int(self.cpus_per_worker))

    def __str__(self) -> str:
        if not self.gpus_per_worker:
            return f"{self.cpus_per_worker:g} CPUs"
        return f"{self.cpus_per_worker:g} CPUs and {self.gpus_per_worker:g} GPUs"


@dataclass(frozen=True, kw_only=True)
class HardwareSpec:
    """The resources that a job or a trial may use.

    Attributes:
        cpu_count: The total number of CPUs.
        gpu_count: The total number of GPUs. It is fractional for trials that share one.
        cpus_per_device: The CPUs per GPU on a GPU node, or without GPUs, of the smallest node.
        node_resources: The CPU and GPU counts of each node. Empty means a single node.
    """

    cpu_count: int
    gpu_count: float
    cpus_per_device: int
    node_resources: tuple[tuple[float, float], ...] = ()

    def count_schedulable_workers(self, pool: WorkerPoolSpec) -> int:
        """Return how many workers of `pool`'s size the nodes can run concurrently."""
        worker_count = 0
        for cpu_count, gpu_count in self.node_resources or [(self.cpu_count, self.gpu_count)]:
            gpu_capacity = gpu_count / pool.gpus_per_worker if pool.gpus_per_worker else math.inf
            worker_count += math.floor(min(cpu_count / pool.cpus_per_worker, gpu_capacity))
        return worker_count


@dataclass(frozen=True, kw_only=True)
class ResourcePlan:
    """The worker pool of each kind of stage.

    Attributes:
        preprocessing_pool: Decodes, detects and aligns.
        training_pool: Runs Ray Train.
        inference_pool: Embeds, scores and predicts.
        large_model_inference_pool: Has fewer workers with more threads each, so that memory
            holds fewer copies of the network.
    """

    preprocessing_pool: WorkerPoolSpec
    training_pool: WorkerPoolSpec
    inference_pool: WorkerPoolSpec
    large_model_inference_pool: WorkerPoolSpec

    def select_inference_pool(self, weight_byte_count: int) -> WorkerPoolSpec:
        """Return the inference pool for a network whose weights have this size."""
        is_large_model = weight_byte_count > _LARGE_MODEL_BYTE_COUNT
        return self.large_model_inference_pool if is_large_model else self.inference_pool


def plan_resources(
    hardware: HardwareSpec, batch_size: int, train_workers: int | None = None
) -> ResourcePlan:
    """Size the worker pools of a job.

    Args:
        hardware: The resources to divide.
        batch_size: The `training.batch_size` setting, which limits the training workers.
        train_workers: The `resources.train_workers` setting. `None` selects a count.

    Returns:
        A plan whose pools each fit in `hardware`.

    Raises:
        UserError: If `train_workers` exceeds what the hardware or the batch size allows.

    Example:
        >>> hardware = HardwareSpec(cpu_count=16, gpu_count=1, cpus_per_device=16)
        >>> plan_resources(hardware, batch_size=64).inference_pool
        WorkerPoolSpec(worker_count=4, cpus_per_worker=4, gpus_per_worker=0.25)
    """
    if train_workers and train_workers > batch_size // 2:
        raise UserError(
            f"resources.train_workers={train_workers} leaves each worker fewer than 2 images "
            f"of a batch of {batch_size}. Raise training.batch_size."
        )
    max_training_worker_count = max(1, batch_size // _MIN_BATCH_SIZE_PER_WORKER)
    plan_pools = _plan_gpu_pools if hardware.gpu_count else _plan_cpu_pools
    plan = plan_pools(hardware, max_training_worker_count, train_workers)
    pool = plan.training_pool
    capacity = hardware.count_schedulable_workers(pool)
    if capacity < (train_workers or 1):
        raise UserError(
            f"The nodes can schedule {capacity} training workers of {pool}, and not "
            f"{pool.worker_count}. Lower resources.train_workers, or add nodes."
        )
    return replace(plan, training_pool=replace(pool, worker_count=min(pool.worker_count, capacity)))


def plan_preprocessing_pool(hardware: HardwareSpec) -> WorkerPoolSpec:
    """Return a pool of one single-threaded worker per CPU."""
    return WorkerPoolSpec(worker_count=hardware.cpu_count, cpus_per_worker=1)


def allocate_trial_resources(
    hardware: HardwareSpec, trial_count: int, max_concurrency: int | None
) -> tuple[int, HardwareSpec]:
    """Divide the hardware among a sweep's concurrent trials.

    By default each trial has one GPU or one CPU, which avoids synchronization between workers.

    Args:
        hardware: The resources to divide.
        trial_count: The number of trials in the sweep.
        max_concurrency: The `sweep.trials_at_once` setting. More trials than GPUs share them.

    Returns:
        The number of concurrent trials, and the resources of each.

    Example:
        >>> hardware = HardwareSpec(cpu_count=16, gpu_count=1, cpus_per_device=16)
        >>> concurrency, allocation = allocate_trial_resources(hardware, 10, 2)
        >>> concurrency, allocation.cpu_count, allocation.gpu_count
        (2, 8, 0.5)
    """
    # A slot is a GPU with its CPUs, or else a node. A trial has whole slots, or a fraction of one.
    cpus_per_slot = min(hardware.cpus_per_device, hardware.cpu_count)
    slot = WorkerPoolSpec(worker_count=1, cpus_per_worker=cpus_per_slot)
    slot_count = int(hardware.gpu_count) or min(
        hardware.count_schedulable_workers(slot), hardware.cpu_count // cpus_per_slot
    )
    device_count = int(hardware.gpu_count) or hardware.cpu_count
    target_concurrency = max_concurrency or min(device_count, _MAX_CONCURRENT_TRIALS)
    concurrency = max(
        1, min(target_concurrency, trial_count, hardware.cpu_count, slot_count * cpus_per_slot)
    )
    trials_per_slot = math.ceil(concurrency / slot_count)
    slots_per_trial = max(1, slot_count // concurrency)
    cpus_per_trial = min(
        slots_per_trial * cpus_per_slot // trials_per_slot, hardware.cpu_count // concurrency
    )
    gpu_fraction = 100 // trials_per_slot / 100 if hardware.gpu_count else 0
    allocation = HardwareSpec(
        cpu_count=cpus_per_trial,
        gpu_count=slots_per_trial * gpu_fraction,
        cpus_per_device=max(1, cpus_per_trial // slots_per_trial),
        node_resources=((cpus_per_trial / slots_per_trial, gpu_fraction),) * slots_per_trial,
    )
    return concurrency, allocation


def _plan_cpu_pools(
    hardware: HardwareSpec, max_training_worker_count: int, train_workers: int | None
) -> ResourcePlan:
    cpus_per_node = min(hardware.cpus_per_device, hardware.cpu_count)
    capacity = max(1, hardware.cpu_count // min(cpus_per_node, _CPUS_PER_CPU_TRAINING_WORKER))
    training_worker_count = train_workers or min(capacity, max_training_worker_count)
    # A thread count that divides every node's CPU count leaves no CPU idle.
    node_cpu_counts = [int(cpu_count) for cpu_count, _ in hardware.node_resources]
    common_divisor = math.gcd(hardware.cpu_count, cpus_per_node, *node_cpu_counts)
    thread_counts = range(1, _MAX_THREADS_PER_INFERENCE_WORKER + 1)
    thread_count = max(count for count in thread_counts if common_divisor % count == 0)
    return ResourcePlan(
        preprocessing_pool=plan_preprocessing_pool(hardware),
        training_pool=WorkerPoolSpec(
            worker_count=training_worker_count,
            cpus_per_worker=_divide_cpus(hardware.cpu_count, training_worker_count, cpus_per_node),
        ),
        inference_pool=WorkerPoolSpec(worker_count=hardware.cpu_count, cpus_per_worker=1),
        large_model_inference_pool=WorkerPoolSpec(
            worker_count=hardware.cpu_count // thread_count, cpus_per_worker=thread_count
        ),
    )


def _plan_gpu_pools(
    hardware: HardwareSpec, max_training_worker_count: int, train_workers: int | None
) -> ResourcePlan:
    gpu_count, gpu_fraction = math.ceil(hardware.gpu_count), min(hardware.gpu_count, 1)
    if train_workers and train_workers > gpu_count:
        raise UserError(
            f"resources.train_workers={train_workers} needs a GPU for each worker, and there "
            f"are {hardware.gpu_count:g}. Ask for fewer workers, or set resources.gpus=0."
        )
    training_worker_count = train_workers or min(gpu_count, max_training_worker_count)
    cpus_per_gpu = min(hardware.cpus_per_device, hardware.cpu_count, _MAX_CPUS_PER_GPU)
    # One Python process cannot decode fast enough for a GPU, so several share each GPU.
    workers_per_gpu = max(1, cpus_per_gpu // _CPUS_PER_GPU_INFERENCE_WORKER)
    workers_per_gpu = min(workers_per_gpu, _MAX_INFERENCE_WORKERS_PER_GPU)
    inference_worker_count = gpu_count * workers_per_gpu
    inference_pool = WorkerPoolSpec(
        worker_count=inference_worker_count,
        cpus_per_worker=_divide_cpus(
            hardware.cpu_count, inference_worker_count, cpus_per_gpu // workers_per_gpu
        ),
        gpus_per_worker=round(100 * gpu_fraction) // workers_per_gpu / 100,
    )
    return ResourcePlan(
        preprocessing_pool=plan_preprocessing_pool(hardware),
        training_pool=WorkerPoolSpec(
            worker_count=training_worker_count,
            cpus_per_worker=_divide_cpus(hardware.cpu_count, training_worker_count, cpus_per_gpu),
            gpus_per_worker=gpu_fraction,
        ),
        inference_pool=inference_pool,
        large_model_inference_pool=inference_pool,
    )


def _divide_cpus(cpu_count: int, worker_count: int, max_cpus_per_worker: int) -> float:
    """Return the CPUs per worker. Ray accepts only integers, and fractions below 1."""
    if cpu_count >= worker_count:
        return min(cpu_count // worker_count, max_cpus_per_worker)
    return 100 * cpu_count // worker_count / 100
