//! Meshes: cores arranged in a grid.

pub(crate) const MAX_CORES: usize = tpusim_tensor::Limit::CORES.ceiling;

/// An axis of the mesh, in which cores are numbered row by row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MeshAxis {
    pub size: usize,
    pub stride: usize,
}

impl MeshAxis {
    /// The axes of a row-major mesh, whose sizes are not 0.
    pub fn row_major(sizes: &[usize]) -> Vec<MeshAxis> {
        let mut stride: usize = sizes.iter().product();
        let axis = |&size: &usize| {
            stride /= size;
            MeshAxis { size, stride }
        };
        sizes.iter().map(axis).collect()
    }

    /// The cores that a walk along `axes` visits from core 0, the last axis fastest.
    pub fn walk(axes: impl Iterator<Item = MeshAxis>) -> Vec<usize> {
        axes.fold(vec![0], |outer, MeshAxis { size, stride }| {
            outer.iter().flat_map(|base| (0..size).map(move |step| base + step * stride)).collect()
        })
    }

    /// Whether no two of `axes` share a part of the mesh.
    pub fn are_independent(axes: &[MeshAxis]) -> bool {
        let mut axes: Vec<&MeshAxis> = axes.iter().filter(|axis| axis.size > 1).collect();
        axes.sort_unstable_by_key(|axis| axis.stride);
        axes.is_sorted_by(|inner, outer| outer.stride.is_multiple_of(inner.stride * inner.size))
    }

    /// The groups of cores that differ only along the independent `axes`, each in the order of a walk along them.
    pub fn groups(axes: &[MeshAxis], cores: usize) -> Vec<Vec<usize>> {
        let members = MeshAxis::walk(axes.iter().copied());
        let firsts = (0..cores).filter(|&core| axes.iter().all(|axis| axis.coordinate(core) == 0));
        firsts.map(|first| members.iter().map(|member| first + member).collect()).collect()
    }

    pub fn coordinate(self, core: usize) -> usize {
        core / self.stride % self.size
    }
}
