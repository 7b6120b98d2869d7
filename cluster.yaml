# An autoscaling Ray cluster on AWS: `ray up cluster.yaml`. Fill in each YOUR_ name first;
# docs/cluster.md says what they must allow. No cloud has run this file.
cluster_name: agefair
auth_mode: token
max_workers: 20
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1
  use_internal_ips: true
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: YOUR_REGISTRY/agefair-ray:0.1.0
  container_name: agefair

head_node_type: head
available_node_types:
  head:
    # It runs the driver, which holds the tables. Workers run on nodes that can be replaced.
    resources: {CPU: 0}
    node_config:
      <<: &private
        # Without a group of your own, Ray makes one that opens SSH to the world.
        SecurityGroupIds: [YOUR_SECURITY_GROUP]
        SubnetIds: [YOUR_PRIVATE_SUBNET]
        IamInstanceProfile: {Name: YOUR_INSTANCE_PROFILE}
        BlockDeviceMappings:
          - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}}
      InstanceType: m6i.4xlarge
  cpu-workers:
    min_workers: 0
    max_workers: 16
    resources: {CPU: 16}
    node_config:
      <<: *private
      InstanceType: m6i.4xlarge
      InstanceMarketOptions: {MarketType: spot}
  gpu-workers:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 16, GPU: 1}
    node_config:
      <<: *private
      InstanceType: g6.4xlarge

setup_commands: []

# The labels tell a job what the autoscaler can add. Keep them equal to the workers above.
head_start_ray_commands:
  - ray stop
  - >-
    RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled://none
    ray start --head --port=6379 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml
    --labels=agefair/cpu-workers=16x16cpu,agefair/gpu-workers=4x16cpu1gpu
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
