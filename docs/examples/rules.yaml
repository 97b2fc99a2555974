rules:
  # No GPU for certain jobs. They still go out on the processor.
  - name: no-gpu-for-v1
    when: version.processor != "cpu" && has(job.labels.format) && job.labels.format == "v1"
    refuse: These jobs cannot use a GPU.

  # A least number of multiprocessors, taken from the job.
  - name: large-gpu
    when: >-
      version.processor == "nvidia" && has(job.labels.multiprocessors)
      && version.gpu_multiprocessors < int(job.labels.multiprocessors)
    refuse: These jobs need a larger GPU.

  # A lower estimate of speed for certain jobs.
  - name: sparse-grids
    when: version.processor != "cpu" && has(job.labels.grid) && job.labels.grid == "sparse"
    speed_factor: 0.25
