# Runs steps.py on Windows's Python, under Wine.
. "$(dirname "$0")/common.sh"
require wine "On Debian: apt install wine wine64"
conda_platform=win-64 wheel_platform=x86_64-pc-windows-msvc packages=$home/python/Lib/site-packages
export WINEPREFIX=$home/wine WINEDEBUG=-all WINEPATH='R:\build\hosts\windows\python\Library\bin'
# Wine's own C and C++ libraries lack too much. It needs neither .NET nor a browser.
libraries=ucrtbase,concrt140,msvcp140,msvcp140_1,msvcp140_2,msvcp140_atomic_wait
export WINEDLLOVERRIDES="$libraries,vcruntime140,vcruntime140_1=n,b;mscoree,mshtml,winedbg.exe="
export LINUX_CC="'$native' -I -m ziglang cc -target x86_64-windows-gnu"
export LINUX_DRIVES=$WINEPREFIX/dosdevices
trap 'wineserver -k || true' EXIT

set_up_python() {
  install_python
  # Python asks for this name, and Linux's compiler minds the case.
  ln -s include "$home/python/Include"
  # Wine's WMI does not answer as Python expects.
  rm -f "$home/python/DLLs/_wmi.pyd"
  "$native" tools/hosts/wine_imports.py "$packages/iree"
  eval "$LINUX_CC" -shared tools/hosts/bcryptprimitives.c -ladvapi32 \
    -o build/hosts/windows/python/bcryptprimitives.dll
}

set_up_wine() {
  wine winecfg -v win10
  # Drive Z: would show Linux's /proc.
  ln -sfn "$root" "$WINEPREFIX/dosdevices/r:"
  rm -f "$WINEPREFIX/dosdevices/z:"
}

# Python cannot start on some of the handles that Wine makes of Linux's files, but can on pipes.
emulated() {
  : | CC='python R:/tools/hosts/wine_cc.py' LC_ALL=C.UTF-8 \
    wine "$home/python/python.exe" "$@" 2>&1 | cat
}

once set_up_python
once set_up_wine
check "$@"
