"""Fine-tuned ONNX files of trace version 2. They weight a prediction's sources, and offset its bin logits."""
