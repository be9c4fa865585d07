# Built once, so none may cimport vector.pxd, even indirectly.
common = ['arrays', 'basis', 'blas', 'cpu', 'jobs', 'regression']

# Built once for each instruction set, into a folder named after it.
vectorised = [
  'cholesky',
  'conditional',
  'deletion',
  'device',
  'families',
  'joint',
  'kalman',
  'kriging',
  'leaves',
  'markov',
  'matrices',
  'neighbours',
  'networks',
  'panels',
  'predictor',
  'program',
  'smoother',
  'streams',
  'tiles',
  'triangle',
  'vecchia',
  'waves',
]

levels = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  levels += {
    'avx2': ['-mavx2', '-mfma'],
    'avx512': ['-mavx512f', '-mavx512dq', '-mavx512vl', '-mfma', '-mprefer-vector-width=512'],
  }
endif

# These let loops vectorise, yet keep NaN and infinity meaningful, as -ffast-math would not.
c_args = ['-fno-math-errno', '-fno-trapping-math', '-ffp-contract=fast', '-fno-strict-aliasing']
c_args += '-DNPY_NO_DEPRECATED_API=NPY_1_7_API_VERSION'
# The register loops unroll, and the profiles vectorise, only once they are inlined.
c_args += '-DCYTHON_INLINE=inline __attribute__((always_inline))'

checks = get_option('boundscheck') ? 'True' : 'False'
directives = 'cdivision=True,wraparound=False,auto_pickle=False,boundscheck=' + checks
cython = find_program('cython')
numpy = dependency('numpy')

foreach name : common + vectorised
  # Functions that carry signatures swell a small module. Users see only the predictor's.
  binding = ',binding=' + (name == 'predictor' ? 'True' : 'False')
  source = custom_target(
    input: name + '.pyx',
    output: name + '.c',
    depfile: name + '.c.dep',
    command: [cython, '-3', '-M', '-X', directives + binding, '@INPUT@', '-o', '@OUTPUT@'],
  )
  foreach level, flags : name in common ? {'': []} : levels
    if level == '' or level in get_option('simd') or levels.keys() == ['baseline']
      args = []
      foreach arg : c_args + flags
        args += cc.get_id() == 'clang-cl' ? '/clang:' + arg : arg
      endforeach
      py.extension_module(
        name,
        source,
        c_args: args,
        dependencies: numpy,
        build_subdir: level,
        subdir: 'fastgp/_core' / level,
        install: true,
      )
    endif
  endforeach
  stub = name + '.pyi'
  if import('fs').exists(stub)
    py.install_sources(stub, subdir: 'fastgp/_core')
  endif
endforeach

py.install_sources('__init__.py', 'blas_threads.py', 'prediction.py', subdir: 'fastgp/_core')
# The GPU solver translates these formulas at run time.
py.install_sources('layers.pxd', 'profiles.pxd', subdir: 'fastgp/_core')
