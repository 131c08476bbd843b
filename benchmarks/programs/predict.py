"""One prediction: `predict.py blobnet|caffe2|paddle INPUT.npy MODEL [PARAMETERS]`."""

import sys
from pathlib import Path

import numpy as np
from serving import CORES, serve


def with_blobnet(*files):
    import blobnet

    return blobnet.Predictor.load(*files).predict


def with_caffe2(model, init):
    from caffe2.python import workspace

    predictor = workspace.Predictor(Path(init).read_bytes(), Path(model).read_bytes())
    return lambda x: predictor.run([x])


def with_paddle(model, parameters):
    from paddle import inference

    config = inference.Config(model, parameters)
    config.set_cpu_math_library_num_threads(CORES)
    config.disable_glog_info()
    predictor = inference.create_predictor(config)

    def predict(x):
        predictor.get_input_handle(predictor.get_input_names()[0]).copy_from_cpu(x)
        predictor.run()
        return [predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()]

    return predict


if __name__ == "__main__":
    picture, model = np.load(sys.argv[2]), globals()["with_" + sys.argv[1]](*sys.argv[3:])
    serve(lambda: model(picture), lambda: model(picture)[0])
