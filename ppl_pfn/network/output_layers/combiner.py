"""The output layers as a `Combiner`."""

from dataclasses import dataclass

from ppl_pfn.data.rows import Rows
from ppl_pfn.network.output_layers.session import OutputLayers
from ppl_pfn.network.output_layers.tokens import SOURCE_SLOTS, FeatureEncoder
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.predictive.binning import Binned


@dataclass(frozen=True)
class OutputLayerCombiner:
    layers: OutputLayers
    encoder: FeatureEncoder

    def combine(self, binned: Binned, queries: Rows, left_out: bool) -> tuple[Array, Array]:
        weights, offsets = self.layers.run_session(self.encoder.encode_queries(queries, binned, left_out))
        return weights[0].T[[SOURCE_SLOTS[name] for name in binned.names]].astype(float), offsets[0].T.astype(float)
