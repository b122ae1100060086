#!/bin/sh
# Builds each library of this folder with $CC, and runs its self-test, through $RUN if that is set:
#   CC='riscv64-linux-gnu-gcc -static' RUN=qemu-riscv64 sh check.sh
cd "$(dirname "$0")" || exit
passed=0 failed=0
for folder in corpus/* timed/*; do
  timed=
  if [ -f "$folder/timed.h" ]; then timed=-DTIMED; fi
  # Unquoted, since both commands may have arguments.
  if text=$(${CC:-cc} -O1 $timed "-I$folder" main.c "$folder/model.c" "$folder/model_kernels.o" \
    -lm -o program 2>&1 && ${RUN:-} ./program 2>&1); then
    passed=$((passed + 1))
    if [ -n "$timed" ]; then echo "${folder#*/}: $text"; fi
  else
    failed=$((failed + 1))
    echo "${folder#*/}: FAILED. $text"
  fi
done
rm -f program
echo "$passed passed, $failed failed"
[ "$failed" = 0 ]
