"""The output directory of a run, a sweep, an augmentation job or an adaptation."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Literal

from agefair_ray.errors import UserError
from agefair_ray.storage import filesystem
from agefair_ray.storage.lease import acquire_lease
from agefair_ray.storage.output_checks import check_output_outside_inputs

JobType = Literal["run", "sweep", "augmentation", "adaptation"]

_WORKING_FILE_NAMES = ("cache", "config.yaml")
_RESULT_FILE_NAMES: dict[JobType, tuple[str, ...]] = {
    "run": (
        "metrics.json",
        "copies.csv",
        "data_audit.csv",
        "data_audit.html",
        "data_audit.json",
        "external_predictions.parquet",
        "gallery.html",
        "manifest.parquet",
        "model",
        "predictions.parquet",
        "recipes.parquet",
        "report.html",
    ),
    "sweep": (
        "metrics.json",
        "models",
        "report.html",
        "tables",
        "tensorboard",
        "trials",
        "trials.csv",
    ),
    "augmentation": ("metrics.json", "recipes.parquet", "selected_images"),
    "adaptation": (
        "metrics.json",
        "copies.csv",
        "external_predictions.parquet",
        "manifest.parquet",
        "model",
        "predictions.parquet",
        "report.html",
    ),
}


@dataclass(frozen=True)
class OutputDirectory:
    """The file names of a job's output, and the checks that protect other files.

    Attributes:
        location: An absolute path or a URI.
        job_type: Determines which files the job may write.

    Example:
        >>> OutputDirectory("s3://bucket/run").get_path("model", "model.json")
        's3://bucket/run/model/model.json'
    """

    location: str
    job_type: JobType = "run"

    def get_path(self, name: str, *inner_names: str) -> str:
        """Return the path of the declared output `name`, or of a file inside it."""
        assert name in self._output_names
        return filesystem.join_path(self.location, name, *inner_names)

    @property
    def cache_directory(self) -> str:
        """The default stage cache."""
        return self.get_path("cache")

    @property
    def checkpoint_directory(self) -> str:
        """The directory of training checkpoints, which no other job writes to."""
        return self.get_path("cache", "checkpoints")

    @property
    def log_path(self) -> str:
        """The job's log. It is only appended to, so the overwrite checks do not cover it."""
        return filesystem.join_path(self.location, "run.log")

    def check_safe_to_overwrite(self) -> None:
        """Raise `UserError` if the job would overwrite files that no job of its type wrote."""
        filesystem.check_persistent_path(self.location)
        if filesystem.is_file(self.location):
            raise UserError(f"{self.location} is a file. Give a directory for --out.")
        if self._is_created_by_job():
            return
        article = "an" if self.job_type.startswith("a") else "a"
        for name in self._output_names:
            if self._has_output(name):
                raise UserError(
                    f"{self.location} is not {article} {self.job_type}'s directory, and the "
                    f"{self.job_type} would overwrite its {name}. Choose another --out."
                )

    def check_inputs_not_overwritten(self, inputs: Iterable[object]) -> None:
        """Raise `UserError` if one of `inputs` is among the files that the job replaces."""
        inputs = list(inputs)
        # A rerun may read config.yaml, which is rewritten with the same settings resolved.
        for name in _RESULT_FILE_NAMES[self.job_type]:
            check_output_outside_inputs(self.get_path(name), inputs, is_own_output=True)

    def has_results(self) -> bool:
        """Return whether an earlier job wrote any result file here."""
        return any(map(self._has_output, _RESULT_FILE_NAMES[self.job_type]))

    def acquire_lease(self) -> AbstractContextManager[None]:
        """Return a context manager that excludes other jobs from this directory."""
        return acquire_lease(self.get_path("cache", "claims"), self.location)

    def write_initial_config(self, config_yaml: str) -> None:
        """Write `config.yaml`, unless it describes the complete results of an earlier job."""
        if not filesystem.is_file(self.get_path("metrics.json")):
            self._write_config(config_yaml)

    def prepare_result_write(self, config_yaml: str) -> None:
        """Remove `metrics.json` and write `config.yaml`.

        The job writes `metrics.json` last, so its presence means that all files are from one job.
        """
        filesystem.remove_file(self.get_path("metrics.json"))
        self._write_config(config_yaml)

    @property
    def _output_names(self) -> tuple[str, ...]:
        return (*_WORKING_FILE_NAMES, *_RESULT_FILE_NAMES[self.job_type])

    @property
    def _config_header(self) -> bytes:
        return f"# The settings of an agefair {self.job_type}".encode()

    def _has_output(self, name: str) -> bool:
        path = self.get_path(name)
        return filesystem.is_file(path) or filesystem.is_directory(path)

    def _write_config(self, config_yaml: str) -> None:
        content = self._config_header + b".\n" + config_yaml.encode()
        filesystem.write_bytes(self.get_path("config.yaml"), content)

    def _is_created_by_job(self) -> bool:
        config_path = self.get_path("config.yaml")
        if filesystem.is_file(config_path):
            return filesystem.read_bytes(config_path).startswith(self._config_header)
        # A job that was killed before it wrote config.yaml leaves only its lease directory.
        if not filesystem.is_directory(self.get_path("cache", "claims")):
            return False
        entry_names = set(filesystem.list_entry_names(self.location))
        return entry_names.intersection(self._output_names) == {"cache"}
