// NVRTC declares these only for relocatable code, though they need no device runtime.
#pragma once
// Templates, so that the toolkit's own definitions can follow, and are then preferred.
template <class = void> __device__ __forceinline__ void cudaGridDependencySynchronize() {
  asm volatile("griddepcontrol.wait;" ::: "memory");
}
template <class = void> __device__ __forceinline__ void cudaTriggerProgrammaticLaunchCompletion() {
  asm volatile("griddepcontrol.launch_dependents;");
}
