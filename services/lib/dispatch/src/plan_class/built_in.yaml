# The plan classes that every project has. A policy's class of the same name replaces one.
mt: &mt {min_ncpus: 2, max_threads: 64, nthreads_cmdline: true, projected_flops_scale: 0.99}
opencl_cpu_intel: {<<: *mt, opencl: true, opencl_vendor_regex: Intel}
sse3: {cpu_feature: [pni], projected_flops_scale: 1.1}
avx2: {cpu_feature: [avx2], projected_flops_scale: 1.3}
nci: {avg_ncpus: 0.01, projected_flops_scale: 101}

cuda: &cuda
  {gpu_type: nvidia, cuda: true, min_nvidia_compcap: 100, max_nvidia_compcap: 199, min_driver_version: 17700,
   min_gpu_ram_mb: 256, cpu_frac: 0.01, gpu_efficiency: 0.2}
cuda23: {<<: *cuda, min_cuda_version: 2030, min_driver_version: 19038, min_gpu_ram_mb: 384, gpu_efficiency: 0.21}
cuda_fermi: &fermi
  {gpu_type: nvidia, cuda: true, min_nvidia_compcap: 200, min_cuda_version: 3000, min_driver_version: 19500,
   min_gpu_ram_mb: 384, cpu_frac: 0.01, gpu_efficiency: 0.22}
cuda_opencl_100: &cuda_opencl
  {gpu_type: nvidia, cuda: true, min_nvidia_compcap: 100, min_driver_version: 19713, min_gpu_ram_mb: 256,
   cpu_frac: 0.01, gpu_efficiency: 0.14}
cuda_opencl_101: {<<: *cuda_opencl, min_nvidia_compcap: 200, min_driver_version: 28013}

ati: &ati
  {gpu_type: amd, cal: true, need_amd_libs: true, min_driver_version: 10000000, min_gpu_ram_mb: 256, cpu_frac: 0.01,
   gpu_efficiency: 0.2}
ati13amd: {<<: *ati, min_driver_version: 10030000, gpu_efficiency: 0.21}
ati13ati: {<<: *ati, need_amd_libs: false, need_ati_libs: true, min_driver_version: 10030186, gpu_efficiency: 0.22}
ati14: {<<: *ati, need_amd_libs: false, need_ati_libs: true, min_driver_version: 10040000, gpu_efficiency: 0.23}

# Each of these five also stands with an OpenCL version, as opencl_nvidia_102 does.
opencl_nvidia: &opencl {gpu_type: nvidia, opencl: true, min_gpu_ram_mb: 256, cpu_frac: 0.01, gpu_efficiency: 0.14}
opencl_ati: {<<: *opencl, gpu_type: amd}
opencl_amd: {<<: *opencl, gpu_type: amd}
opencl_intel_gpu: {<<: *opencl, gpu_type: intel_gpu, cpu_frac: 0.1, gpu_efficiency: 0.2}
opencl_apple_gpu: {<<: *opencl, gpu_type: apple_gpu, cpu_frac: 0.1, gpu_efficiency: 0.2}
apple_gpu: {gpu_type: apple_gpu, min_metal_support: 1, min_gpu_ram_mb: 256, gpu_efficiency: 0.2}

vbox: &vbox {virtualbox: true, min_vbox_version: 30200, min_core_client_version: 70000}
vbox32: *vbox
vbox32_hwaccel: {<<: *vbox, vm_accel_required: true}
vbox64: {<<: *vbox, is64bit: true, vm_accel_required: true}
vbox_mt: &vbox_mt {<<: *vbox, max_threads: 4096, nthreads_cmdline: true, projected_flops_scale: 0.99}
vbox32_mt: *vbox_mt
vbox64_mt: {<<: *vbox_mt, is64bit: true, vm_accel_required: true}

wsl: {wsl: true}
docker: {docker: true}
docker_mt: {<<: *mt, docker: true}
docker_nvidia_cuda: {<<: *fermi, docker: true}
docker_nvidia_opencl: {<<: *opencl, docker: true}
docker_amd_opencl: {<<: *opencl, gpu_type: amd, docker: true}
podman: {docker: true, container_engine: podman}
