"""Threads may start using OpenVINO at the same moment."""

import subprocess
import sys
from pathlib import Path

# A new process, because only the first use counts. It switches threads at every chance, so that they do meet.
FIRST_CALLS = """
import sys, threading
from concurrent.futures import ThreadPoolExecutor
import numpy as np
from tests.networks import compact, float_program, loaded
from upreel.engines.graph.openvino import OpenVinoEngine
from upreel.models.layers import Graph
from upreel.models.program import Program

graph = next(each for each in float_program(loaded(compact(8)), (32, 32), fused=False).layers if type(each) is Graph)
network = OpenVinoEngine(Program.between(graph.inputs, [graph]), "fp32", 2, 2)._network(True)
together = threading.Barrier(8)

def infer(_):
    together.wait()
    return network(np.ones(graph.input_shape, np.float32))[0].tobytes()

sys.setswitchinterval(1e-6)
assert len(set(ThreadPoolExecutor(8).map(infer, range(8)))) == 1
"""


def test_first_inferences_on_many_threads_do_not_deadlock():
    subprocess.run([sys.executable, "-c", FIRST_CALLS], cwd=Path(__file__).parents[2], check=True, timeout=120)
