from agefair_ray.cli import main

main()
