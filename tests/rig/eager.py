import torch

from retigon_node.model.networks import load_network


class Eager:
    """A runtime in plain float32 torch: the reference for results, and the baseline for speed."""

    def __init__(self, device="cpu"):
        self.device = device

    def load(self, folder, spec):
        network = load_network(folder, spec).to(self.device)

        @torch.inference_mode()
        def forward(views):
            outputs = network(torch.from_numpy(views).to(self.device))
            return {name: output.cpu().numpy() for name, output in outputs.items()}

        return forward
