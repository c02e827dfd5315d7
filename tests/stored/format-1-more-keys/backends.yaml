# An ARM board under qemu, which `make simulators` installs. docs/remote.md uses it as its example.
backends:
  arm-onnxruntime:
    backend: onnxruntime
    command: build/arm-board/python
    simulator: qemu
  arm-litert:
    backend: litert
    command: build/arm-board/python
    simulator: qemu
