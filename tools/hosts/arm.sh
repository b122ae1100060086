# Runs steps.py on the Python of Linux on Arm, under qemu-user.
. "$(dirname "$0")/common.sh"
require qemu-aarch64 "On Debian: apt install qemu-user"
conda_platform=linux-aarch64 wheel_platform=aarch64-manylinux_2_28
packages=$home/python/lib/python$version/site-packages
sysroot=$home/python/aarch64-conda-linux-gnu/sysroot
# As on Apple silicon, there is no SVE. Emulating pointer authentication is slow.
export QEMU_CPU=max,pauth=off,sve=off,sme=off QEMU_LD_PREFIX=$sysroot
export QEMU_SET_ENV=LD_LIBRARY_PATH=$home/python/lib

# Replaces a program by a script that emulates it, so that Linux needs no binfmt_misc.
wrap() {
  mv "$1" "$1.arm"
  printf '#!/bin/sh\nexec %q -0 "$0" %q "$@"\n' "$(command -v qemu-aarch64)" "$1.arm" >"$1"
  chmod +x "$1"
}

set_up_python() {
  install_python sysroot_linux-aarch64=2.28 libstdcxx
  wrap "$home/python/bin/python$version"
  for tool in "$packages"/iree/{_runtime_libs,compiler/_mlir_libs}/iree-*; do wrap "$tool"; done
  # Of Linux in a virtual machine on Apple silicon, whose processor LLVM calls "generic".
  mkdir -p "$sysroot/proc"
  printf '%s\t: %s\n' processor 0 Features 'fp asimd atomics fphp asimdhp asimddp' \
    'CPU implementer' 0x61 'CPU architecture' 8 'CPU part' 0x000 >"$sysroot/proc/cpuinfo"
}

emulated() {
  CC="'$native' -I -m ziglang cc -target aarch64-linux-gnu.2.28" \
    "$home/python/bin/python$version" "$@"
}

once set_up_python
check "$@"
