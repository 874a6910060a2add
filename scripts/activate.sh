# Source this in bash, from the archive that pack_offline.py makes. It puts the packed libraries on
# the path, and fills the gaps of a CUDA toolkit that was put together from wheels.

kit=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
project=$kit
[ -d "$kit/servesim" ] || project=$PWD
export PYTHONPATH="$project:$kit/site${PYTHONPATH:+:$PYTHONPATH}"
servesim() { python3 -c 'from servesim.cli.main import app; app(prog_name="servesim")' "$@"; }

# A back end that would download its kernels then fails at once.
export FLASHINFER_NO_DOWNLOAD=1

# FlashInfer guesses the toolkit from where nvcc lies, which is wrong for a wrapper script.
CUDA_HOME=${CUDA_HOME:-$(nvcc --dryrun -x cu -c /dev/null 2>&1 | sed -n 's/^#\$ TOP=//p' | head -1)}
export CUDA_HOME

# torch's own CUDA wheels have the cuBLAS and cuRAND headers, but no library without a version.
wheels=$(python3 -c 'import importlib.util as u; print(u.find_spec("torch").origin)')
wheels=${wheels%/torch/__init__.py}/nvidia/cu13
mkdir -p "$kit/links"
driver=$(PATH=$PATH:/sbin ldconfig -p | awk '$1 == "libcuda.so.1" { print $NF; exit }')
for library in "$wheels"/lib/lib{cublas,cublasLt,cudart,nvrtc}.so.* \
    /usr/local/nvidia/lib64/libcuda.so.1 "$driver"; do
    name=${library##*/}
    if [ -e "$library" ]; then ln -sf "$library" "$kit/links/${name%.so.*}.so"; fi
done
export FLASHINFER_EXTRA_CFLAGS="-isystem $wheels/include $FLASHINFER_EXTRA_CFLAGS"
export FLASHINFER_EXTRA_CUDAFLAGS="-isystem $wheels/include $FLASHINFER_EXTRA_CUDAFLAGS"
export FLASHINFER_EXTRA_LDFLAGS="-L$kit/links -Wl,-rpath,$wheels/lib $FLASHINFER_EXTRA_LDFLAGS"
unset kit project wheels driver library name
