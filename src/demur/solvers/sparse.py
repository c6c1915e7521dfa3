"""The class of sparse rows. It is apart, so that only those who have such rows wait for SciPy's."""

from scipy import sparse


class Sparse(sparse.csr_array):
    """Rows that have a length, as an array's do."""

    def __len__(self) -> int:
        return int(self.shape[0])
