"""Times mpi4py-fft's redistribution, and PETSc's DMDA ghost update and accumulation, on cases of
benches/speed, in the same way. Needs Debian's python3-mpi4py-fft and python3-petsc4py-real,
with PETSC_DIR set and its lib/python3/dist-packages on PYTHONPATH:

    mpiexec -n 2 /usr/bin/python3 benches/peers.py
"""

from itertools import product

import numpy as np
from mpi4py import MPI
from mpi4py_fft.pencil import Pencil, Subcomm
from petsc4py import PETSc

world = MPI.COMM_WORLD


def report(name, source, call):
    samples = []
    for stamp in range(31 if source.size > 1 << 20 else 501):
        np.add(source, stamp, out=source)
        world.Barrier()
        start = MPI.Wtime()
        call()
        samples.append(world.allreduce(MPI.Wtime() - start, MPI.MAX))
    start = MPI.Wtime()
    for _ in range(100):
        world.Barrier()
    barrier = (MPI.Wtime() - start) * 1e7
    if world.rank == 0:
        print(f"{name:<44} {np.median(samples) * 1e6:10.1f} µs   barrier {barrier:.0f} ns")


def split(axes, axis):
    return [world.size if other == axis else 1 for other in range(axes)]


for shape, old, new in [((64,) * 3, 0, 2), ((256,) * 3, 0, 1), ((255, 257, 253), 1, 2)]:
    before = Pencil(Subcomm(world, split(3, old)), shape, axis=new)
    after = before.pencil(old)
    transfer = before.transfer(after, float)
    source, target = np.zeros(before.subshape), np.zeros(after.subshape)
    report(f"mpi4py-fft {shape} {old}>{new}", source, lambda: transfer.forward(source, target))


def periodic_grid(shape, axis):
    # PETSc's first axis is the fastest.
    return PETSc.DMDA().create(
        sizes=shape[::-1],
        proc_sizes=split(len(shape), axis)[::-1],
        boundary_type=["periodic"] * len(shape),
        stencil_type="box",
        stencil_width=1,
    )


for shape, axis in [((2048,) * 2, 1), ((2048,) * 2, 0), ((256,) * 3, 0), ((256,) * 3, 2)]:
    grid = periodic_grid(shape, axis)
    padded = grid.createLocalVec()
    report(f"DMDA {shape} {axis}", padded.array, lambda: grid.localToLocal(padded, padded))

# PETSc adds into a second vector, so it passes over the whole block as well as the ghosts.
for shape, axis in product([(side, side) for side in (40, 130, 400, 1000, 2500)], (0, 1)):
    grid = periodic_grid(shape, axis)
    padded, total = grid.createLocalVec(), grid.createGlobalVec()
    report(
        f"DMLocalToGlobal {shape} {axis}",
        padded.array,
        lambda: grid.localToGlobal(padded, total, addv=PETSc.InsertMode.ADD_VALUES),
    )
