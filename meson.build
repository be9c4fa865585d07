project(
  'fastgp',
  'c',
  version: '0.1.0',
  meson_version: '>=1.10',
  default_options: ['buildtype=release', 'c_std=gnu11,c11'],
)

cc = meson.get_compiler('c')
if not cc.compiles('typedef double vec __attribute__((vector_size(16)));', name: 'vector types')
  error(
    'fastgp needs the vector types and atomics of GCC or Clang, which @0@ lacks.'.format(cc.get_id()),
    'On Windows, install LLVM and set CC=clang-cl.',
  )
endif

py = import('python').find_installation(pure: false)

excluded = ['_core', '__pycache__']
foreach package : ['fitting', 'kernels', 'posterior', 'sklearn', 'solvers', 'solvers/_cuda']
  excluded += package / '__pycache__'
endforeach
install_subdir(
  'src/fastgp',
  install_dir: py.get_install_dir(),
  install_tag: 'python-runtime',
  exclude_directories: excluded,
)
subdir('src/fastgp/_core')
