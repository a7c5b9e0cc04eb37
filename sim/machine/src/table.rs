//! Tables by core, chip or host.

/// The entry at `index` of a table that grows as cores, chips or hosts come into use.
pub(crate) fn grown<T: Default>(table: &mut Vec<T>, index: usize) -> &mut T {
    if table.len() <= index {
        table.resize_with(index + 1, T::default);
    }
    &mut table[index]
}
