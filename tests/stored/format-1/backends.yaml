backends:
  old-ort:
    backend: onnxruntime:opset=21
    command: ~/envs/ort-1.20/bin/python
  llm:
    backend: tensorrt-llm
    command: docker run --rm -i --gpus all my-tensorrt-llm python3
  emulator:
    backend: tidl
    command: ~/envs/tidl/bin/python
    convert_command: ~/envs/tidl/bin/python
  board:
    backend: tidl
    command: ssh -o BatchMode=yes board python3
    convert_command: ~/envs/tidl/bin/python
