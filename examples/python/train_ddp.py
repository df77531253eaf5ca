"""DDP on CPUs, with "rccl" where "gloo" would stand: torchrun --nproc-per-node 2 train_ddp.py"""

import torch
import torch.distributed as dist

dist.init_process_group("rccl")
torch.manual_seed(dist.get_rank())

model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(100):
    inputs = torch.randn(32, 16)
    loss = torch.nn.functional.mse_loss(model(inputs), inputs.sum(dim=1, keepdim=True))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

weights = model.module.weight.detach()
first = weights.clone()
dist.broadcast(first, src=0)
assert torch.equal(weights, first)
print(f"loss {loss.item():.1e}; the ranks agree")
dist.destroy_process_group()
