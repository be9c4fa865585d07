project(
  'fastgp',
  'c',
  'cython',
  version: '0.1.0',
  meson_version: '>=1.10',
  default_options: ['buildtype=release', 'c_std=gnu11'],
)

py = import('python').find_installation(pure: false)

install_subdir(
  'src/fastgp',
  install_dir: py.get_install_dir(),
  install_tag: 'python-runtime',
  exclude_directories: ['_core'],
)
subdir('src/fastgp/_core')
