# LoRA with FedAvg on a transformer of distilgpt2's shape. It is untrained, so nothing is downloaded.
topology: {kind: none, nodes: 10}
server: {defense: none}
rounds: 3
task: language-model
data: {name: text.py:tokens}
model: {kind: huggingface, config: {model_type: gpt2, n_layer: 6}, lora: 8}
training: {lr: 0.001, batch_size: 2, local_steps: 2, self_epochs: 0}
