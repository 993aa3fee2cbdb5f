"""Jacobians and precision matrices that keep group effects sparse, so that their cost is linear in levels.

A row depends on one level of a category. So one *seed vector*, which perturbs all the levels at once, gives every row's
derivative by its own level, and the precision is a block arrowhead matrix: a small diagonal block for each level,
bordered by the other latents.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ppl_pfn.numerics.arrays import Array
from ppl_pfn.numerics.linear_algebra import cholesky, invert_lower

MIN_BLOCKED_EFFECT_COUNT = 12  # with fewer group effects, a dense matrix is faster
MIN_SYMMETRIC_PRODUCT_SIZE = 48  # from which BLAS's product of a matrix with its own transpose is faster
MIN_LEVEL_PRODUCT_SIZE = 4000  # multiplications for each level, from which a matrix product for each is faster


class Sparsity:
    """Which coordinates each row depends on."""

    def __init__(
        self, arrays: Sequence[tuple[tuple[Hashable, ...], Array]], codes: Mapping[str, Array], dimension: int
    ) -> None:
        """`arrays` holds each latent's axis names and coordinates. `codes` holds each row's level, by axis name."""
        self.dimension = dimension
        seeds: list[tuple[tuple[str, ...], Array]] = []  # the categories, and the coordinates (*level) of one item
        for shape, indices in arrays:
            axes = [i for i, axis in enumerate(shape) if axis in codes]
            names = tuple(str(shape[i]) for i in axes)
            by_item = np.moveaxis(indices, axes, range(indices.ndim - len(axes), indices.ndim))
            if indices.size:
                seeds += [(names, item) for item in by_item.reshape(-1, *(indices.shape[i] for i in axes))]
        effect_counts = {name: sum(item.size for names, item in seeds if names == (name,)) for name in codes}
        is_blocked = max(effect_counts.values(), default=0) >= MIN_BLOCKED_EFFECT_COUNT
        category = max(effect_counts, key=effect_counts.__getitem__) if is_blocked else None
        blocks = [item for names, item in seeds if names == (category,)]
        border = [(names, item) for names, item in seeds if names != (category,)]

        self.seed_vectors = np.zeros((len(seeds), dimension))  # those of the blocks come first
        for vector, item in zip(self.seed_vectors, blocks + [item for _, item in border], strict=True):
            vector[item] = 1
        self.block_indices = np.stack(blocks, axis=1) if blocks else np.zeros((0, 0), dtype=int)  # (level, item)
        self.border_indices = np.concatenate([np.zeros(0, dtype=int), *(item.ravel() for _, item in border)])
        self.is_dense = np.array_equal(self.border_indices, np.arange(dimension))
        self._border_seeds = len(blocks) + np.repeat(np.arange(len(border)), [item.size for _, item in border])
        self._border_mask = None  # (border index, row), if some rows do not depend on some of them
        if any(names for names, _ in border):
            row_count = len(next(iter(codes.values())))
            masks = [item.reshape(-1, 1) == item[tuple(codes[name] for name in names)] for names, item in border]
            self._border_mask = np.concatenate([np.broadcast_to(mask, (len(mask), row_count)) for mask in masks])
        if category:
            self.row_levels = levels = codes[category]
            self._order = np.argsort(levels, kind="stable") if (np.diff(levels) < 0).any() else slice(None)
            self._starts = np.searchsorted(levels[self._order], np.arange(len(self.block_indices)))

    @staticmethod
    def create_diagonal(dimension: int) -> Sparsity:
        """Every coordinate is a block of its own, and there is no border."""
        sparsity = Sparsity([], {}, dimension)
        sparsity.seed_vectors, sparsity.block_indices = np.ones((1, dimension)), np.arange(dimension)[:, None]
        return sparsity

    def build_jacobian(self, derivatives: Array) -> Jacobian:
        """From the directional `derivatives` (batch, seed vector, row)."""
        item_count, mask = self.block_indices.shape[1], self._border_mask
        border = derivatives[:, item_count:] if mask is None else derivatives[:, self._border_seeds] * mask
        return Jacobian(self, derivatives[:, :item_count], border)

    def sum_by_level(self, terms: Array) -> Array:
        """(..., row) to (..., level)."""
        return np.add.reduceat(terms[..., self._order], self._starts, axis=-1)

    def multiply_by_level(self, left: Array, right: Array) -> Array:
        """(batch, level, i, j): `left` (batch, i, row) times `right` (batch, j, row), summed over each level's rows."""
        if left.size * right.shape[1] < MIN_LEVEL_PRODUCT_SIZE * len(self._starts) or left.shape[1] == 1:
            return np.moveaxis(self.sum_by_level(left[:, :, None] * right[:, None]), -1, 1)
        lefts, rights = (np.split(side[..., self._order], self._starts[1:], axis=-1) for side in (left, right))
        return np.stack([a @ b.mT for a, b in zip(lefts, rights, strict=True)], axis=1)


@dataclass(frozen=True)
class Jacobian:
    sparsity: Sparsity
    block: Array  # (batch, item, row)
    border: Array  # (batch, border index, row)

    def multiply(self, vectors: Array) -> Array:
        """(batch, dimension) to (batch, row)."""
        sparsity = self.sparsity
        result = (vectors[:, None, sparsity.border_indices] @ self.border)[:, 0]
        for item, indices in enumerate(sparsity.block_indices.T):
            result += self.block[:, item] * vectors[:, indices[sparsity.row_levels]]
        return result

    def multiply_transposed(self, vectors: Array) -> Array:
        """(batch, row) to (batch, dimension)."""
        sparsity, border = self.sparsity, (self.border @ vectors[..., None])[..., 0]
        result = np.zeros((len(border), sparsity.dimension))
        result[:, sparsity.border_indices] = border
        if self.block.size:
            result[:, sparsity.block_indices.T] = sparsity.sum_by_level(self.block * vectors[:, None])
        return result

    def compute_row_covariance(self) -> Array:
        """J Jᵀ (batch, row, row)."""
        covariance = self.border.mT @ self.border
        if self.block.size:
            levels = self.sparsity.row_levels
            covariance += (self.block.mT @ self.block) * (levels == levels[:, None])
        return covariance

    def compute_gram(self, precisions: Array) -> BlockArrowheadMatrix:
        """Jᵀ diag(precisions) J, with `precisions` (batch, row)."""
        if self.border.shape[1] < MIN_SYMMETRIC_PRODUCT_SIZE or not (precisions >= 0).all():
            dense_block = (self.border * precisions[:, None]) @ self.border.mT
        else:
            scaled = self.border * np.sqrt(precisions)[:, None]
            dense_block = scaled @ scaled.mT
        if not self.block.size:
            empty = np.zeros((len(dense_block), 0, 0, 0))
            return BlockArrowheadMatrix(self.sparsity, empty, empty, dense_block)
        weighted = self.block * precisions[:, None]
        diagonal_blocks, coupling_blocks = (
            self.sparsity.multiply_by_level(weighted, side) for side in (self.block, self.border)
        )
        return BlockArrowheadMatrix(self.sparsity, diagonal_blocks, coupling_blocks, dense_block)


@dataclass(frozen=True)
class BlockArrowheadMatrix:
    """A batch of symmetric matrices."""

    sparsity: Sparsity
    diagonal_blocks: Array  # (batch, level, item, item)
    coupling_blocks: Array  # (batch, level, item, border index)
    dense_block: Array  # (batch, border index, border index)

    @property
    def _blocks(self) -> tuple[Array, Array, Array]:
        return self.diagonal_blocks, self.coupling_blocks, self.dense_block

    @staticmethod
    def from_dense(matrices: Array) -> BlockArrowheadMatrix:
        dimension, empty = matrices.shape[-1], np.zeros((len(matrices), 0, 0, 0))
        sparsity = Sparsity([((dimension,), np.arange(dimension))], {}, dimension)
        return BlockArrowheadMatrix(sparsity, empty, empty, matrices)

    @staticmethod
    def from_diagonal(sparsity: Sparsity, diagonal: Array) -> BlockArrowheadMatrix:
        """`sparsity` comes from `Sparsity.create_diagonal`."""
        coupling, dense = np.zeros((*diagonal.shape, 1, 0)), np.zeros((len(diagonal), 0, 0))
        return BlockArrowheadMatrix(sparsity, diagonal[..., None, None], coupling, dense)

    @staticmethod
    def concatenate(batches: Sequence[BlockArrowheadMatrix]) -> BlockArrowheadMatrix:
        if len(batches) == 1:
            return batches[0]
        blocks = zip(*(batch._blocks for batch in batches), strict=True)
        return BlockArrowheadMatrix(batches[0].sparsity, *map(np.concatenate, blocks))

    def __add__(self, other: BlockArrowheadMatrix) -> BlockArrowheadMatrix:
        return BlockArrowheadMatrix(self.sparsity, *map(np.add, self._blocks, other._blocks, strict=True))

    def __getitem__(self, index: Array | slice) -> BlockArrowheadMatrix:
        return BlockArrowheadMatrix(self.sparsity, *(block[index] for block in self._blocks))

    def __setitem__(self, index: Array, other: BlockArrowheadMatrix) -> None:
        for block, replacement in zip(self._blocks, other._blocks, strict=True):
            block[index] = replacement

    @property
    def max_entries(self) -> Array:
        """(batch,)"""
        diagonal = self.diagonal_blocks.max(axis=(1, 2, 3), initial=0)
        return np.maximum(diagonal, self.dense_block.max(axis=(1, 2), initial=0))

    def get_diagonal(self) -> Array:
        """(batch, dimension)"""
        diagonal = np.zeros((len(self.dense_block), self.sparsity.dimension))
        diagonal[:, self.sparsity.border_indices] = self.dense_block.diagonal(0, 1, 2)
        diagonal[:, self.sparsity.block_indices] = self.diagonal_blocks.diagonal(0, 2, 3)
        return diagonal

    def add_diagonal(self, diagonal: Array) -> BlockArrowheadMatrix:
        """`diagonal` has the axes (batch, dimension)."""
        blocks, dense = (
            diagonal[:, indices] for indices in (self.sparsity.block_indices, self.sparsity.border_indices)
        )
        blocks, dense = (values[..., None] * np.eye(values.shape[-1]) for values in (blocks, dense))
        return BlockArrowheadMatrix(
            self.sparsity, self.diagonal_blocks + blocks, self.coupling_blocks, self.dense_block + dense
        )

    def add_dense(self, indices: Array, matrices: Array) -> BlockArrowheadMatrix:
        """`matrices` (batch or 1, index, index) belong to the coordinates `indices`, which lie in the border."""
        order = np.argsort(self.sparsity.border_indices)
        positions, dense = (
            order[np.searchsorted(self.sparsity.border_indices, indices, sorter=order)],
            self.dense_block.copy(),
        )
        dense[:, positions[:, None], positions] += matrices
        return BlockArrowheadMatrix(self.sparsity, self.diagonal_blocks, self.coupling_blocks, dense)

    def scale(self, factors: Array | float) -> BlockArrowheadMatrix:
        """Each matrix times its entry of `factors` (batch,)."""
        return BlockArrowheadMatrix(self.sparsity, *((block.T * factors).T for block in self._blocks))

    def sum_batches(self, batch_size: int) -> BlockArrowheadMatrix:
        """The sum of the consecutive batches of `batch_size` matrices."""
        blocks = (block.reshape(len(block) // batch_size, batch_size, *block.shape[1:]) for block in self._blocks)
        return BlockArrowheadMatrix(self.sparsity, *(block.sum(axis=0) for block in blocks))

    def combine_linearly(self, weights: Array) -> BlockArrowheadMatrix:
        """Weighted sums over the batch, with `weights` (new batch, batch)."""
        return BlockArrowheadMatrix(self.sparsity, *(np.tensordot(weights, block, 1) for block in self._blocks))


class PrecisionCholesky:
    """The factor G of G Gᵀ = I + fisher: a Gaussian's precision, with that of the standard normal prior added.

    The methods take vectors (batch, draw, dimension). Coordinates that the sparsity omits pass through unchanged.
    """

    def __init__(self, fisher: BlockArrowheadMatrix, is_batch_invariant: bool = False) -> None:
        self._sparsity = fisher.sparsity
        blocks, coupling, dense = fisher.diagonal_blocks, fisher.coupling_blocks, fisher.dense_block
        self.is_finite = np.isfinite(dense.sum(axis=(1, 2)) + blocks.sum(axis=(1, 2, 3)))
        if not self.is_finite.all():
            blocks, coupling, dense = (np.where(self.is_finite, part.T, 0).T for part in (blocks, coupling, dense))
        dense = _add_prior_precision(dense)
        self.log_determinant = np.zeros(len(dense))  # of G
        if blocks.size:
            self._block_factor = cholesky(_add_prior_precision(blocks))
            self._block_inverse = inverse = invert_lower(self._block_factor)
            coupling = inverse * coupling if inverse.shape[-1] == 1 else inverse @ coupling
            self._coupling = coupling.reshape(len(coupling), blocks[0, ..., 0].size, coupling.shape[-1])
            dense = dense - self._coupling.mT @ self._coupling
            self.log_determinant += np.log(self._block_factor.diagonal(0, 2, 3)).sum(axis=(1, 2))
        self._dense_factor = cholesky(dense)
        self._dense_inverse = invert_lower(self._dense_factor, is_batch_invariant)
        self.log_determinant += np.log(self._dense_factor.diagonal(0, 1, 2)).sum(axis=1)

    def whiten_gradient(self, gradients: Array) -> Array:
        """G⁻¹ g"""
        if self._sparsity.is_dense:
            return gradients @ self._dense_inverse.mT
        result, border = gradients.copy(), gradients[..., self._sparsity.border_indices]
        if (indices := self._sparsity.block_indices.ravel()).size:
            result[..., indices] = blocks = _multiply_blocks(self._block_inverse, gradients[..., indices])
            border = border - blocks @ self._coupling
        result[..., self._sparsity.border_indices] = border @ self._dense_inverse.mT
        return result

    def unwhiten(self, noise: Array) -> Array:
        """G⁻ᵀ e: standard normal noise becomes a draw with this precision."""
        if self._sparsity.is_dense:
            return noise @ self._dense_inverse
        result = noise.copy()
        border = noise[..., self._sparsity.border_indices] @ self._dense_inverse
        result[..., self._sparsity.border_indices] = border
        if (indices := self._sparsity.block_indices.ravel()).size:
            conditional = noise[..., indices] - border @ self._coupling.mT
            result[..., indices] = _multiply_blocks(self._block_inverse.mT, conditional)
        return result

    def whiten(self, offsets: Array) -> Array:
        """Gᵀ x, the inverse of `unwhiten`."""
        if self._sparsity.is_dense:
            return offsets @ self._dense_factor
        result, border = offsets.copy(), offsets[..., self._sparsity.border_indices]
        result[..., self._sparsity.border_indices] = border @ self._dense_factor
        if (indices := self._sparsity.block_indices.ravel()).size:
            blocks = _multiply_blocks(self._block_factor.mT, offsets[..., indices])
            result[..., indices] = blocks + border @ self._coupling.mT
        return result

    def compute_row_variances(self, jacobian: Jacobian) -> Array:
        """(batch, row): the variance of each row's linear function."""
        border, variances = jacobian.border, np.zeros(1)
        if jacobian.block.size:
            levels = self._sparsity.row_levels
            whitened = np.einsum("bnij,bjn->bin", self._block_inverse[:, levels], jacobian.block)
            coupling = self._coupling.reshape(*self._block_inverse.shape[:3], border.shape[1])
            border = border - np.einsum("bnid,bin->bdn", coupling[:, levels], whitened)
            variances = (whitened**2).sum(axis=1)
        return variances + ((self._dense_inverse @ border) ** 2).sum(axis=1)


def _multiply_blocks(matrices: Array, vectors: Array) -> Array:
    if matrices.shape[-1] == 1:
        return matrices[:, None, :, 0, 0] * vectors
    by_level = np.moveaxis(vectors.reshape(*vectors.shape[:2], *matrices.shape[1:3]), 1, -1)
    return np.moveaxis(matrices @ by_level, -1, 1).reshape(vectors.shape)


def _add_prior_precision(matrices: Array) -> Array:
    """With a relative jitter: under vague priors, rounding would otherwise lose the identity matrix."""
    return matrices + (1 + 1e-13 * matrices) * np.eye(matrices.shape[-1])
