"""The names that no user's operator may take: those that blobnet has had from its first release.

This list never grows. A program may have declared any other name before blobnet had an operator of
that name, and must keep its own.
"""

from blobnet.runtime.schemas.schema import reserved_names

_NAMES = """
Abs AbsGradient Accuracy Adagrad Adam AdaptiveAveragePool Add AddGradient Affine Allgather
AllgatherGradient Allreduce And ArgMax ArgMin AtomicIter AveragePool AveragePool1D AveragePool2D
AveragePool3D AveragePoolGradient AveragedLoss AveragedLossGradient AxisSoftmax BagWeightsGradient
Barrier BatchMatMul BatchMatMulGradient Broadcast BroadcastGradient Cast ChannelShuffle
ChannelShuffleGradient CheckCounterDone Checkpoint Clip ClipGradient Concat ConstantFill Conv Conv1D
Conv2D Conv3D ConvGradient ConvRelu ConvTranspose ConvTransposeGradient Copy CopyFromCPUInput
CountDown CountUp CreateCounter CreateDB CreateMutex CreateScope DBExists Div DivGradient Do
DotProduct DotProductGradient Dropout DropoutGradient EQ Elu EluGradient Embedding EnsureCPUOutput
Exp ExpandDims FC FCGradient FCRelu Flatten FlattenToVec GE GT Gather GatherGradient GaussianFill
GivenTensorBoolFill GivenTensorByteStringToUInt8Fill GivenTensorDoubleFill GivenTensorFill
GivenTensorInt16Fill GivenTensorInt64Fill GivenTensorIntFill GivenTensorStringFill HardSigmoid
HardSwish If Iter JoinSlices KeepWhereEqual LE LRN LRNGradient LT LabelCrossEntropy
LabelCrossEntropyGradient LayerNorm LayerNormGradient LeakyRelu LeakyReluGradient LearningRate
LengthsMax LengthsMaxGradient LengthsMean LengthsPool LengthsSum LengthsToRanges LengthsToSegmentIds
Load Log MSRAFill MatMul MatMulGradient Max MaxPool MaxPool1D MaxPool2D MaxPool3D MaxPoolGradient
MergeAxes Min MomentumSGD MomentumSGDUpdate Mul MulGradient NCHW2NHWC NE NHWC2NCHW Negative Not
OneHot OnesLike Or PRelu PReluGradient Pow PowGradient Print Python PythonGradient ReduceBackMean
ReduceBackSum ReduceEndGradient ReduceExtremeGradient ReduceFrontMean ReduceFrontSum ReduceMax
ReduceMean ReduceMin ReduceSum ReduceSumGradient Relu ReluGradient ResetCounter Reshape ResizeLike
ResizeNearest RetrieveCount RmsProp RowWiseSparseAdagrad Save Scale ScatterAssign ScatterWeightedSum
Shape Sigmoid SigmoidCrossEntropyWithLogits SigmoidCrossEntropyWithLogitsGradient SigmoidGradient
Slice SliceAxes SliceGradient Snapshot Softmax SoftmaxGradient SoftmaxWithLoss
SoftmaxWithLossGradient SparseAdagrad SparseAdam SparseLengthsMean SparseLengthsSum
SparseLengthsWeightedSum SparseMomentumSGDUpdate SparseToDense SpatialBN SpatialBNGradient Split
SplitRandomStream SpreadOverBags Sqr Sqrt SquaredL2Distance SquaredL2DistanceGradient Squeeze
StopGradient Sub SubGradient Sum SumElements SumSqrElements Summarize Tanh TanhGradient
TensorProtosDBInput Tile TileGradient TopK TopKGradient Transpose UniformFill UniformIntFill Unique
UnsortedSegmentSum WeightedSum Where While XavierFill ZerosLike
"""

reserved_names.update(_NAMES.split())
