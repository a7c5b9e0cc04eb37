//! A strided view of an operand.

/// Its first element is the first of `values`.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    pub values: &'a [f32],
    pub rows: usize,
    pub columns: usize,
    pub row_stride: usize,
    pub column_stride: usize,
}

impl<'a> Matrix<'a> {
    pub fn transposed(self) -> Matrix<'a> {
        let Matrix { values, rows, columns, row_stride, column_stride } = self;
        Matrix { values, rows: columns, columns: rows, row_stride: column_stride, column_stride: row_stride }
    }

    /// The part that starts at `[top, left]`, cut short at the edges.
    #[inline(always)]
    pub(crate) fn block(self, [top, left]: [usize; 2], [rows, columns]: [usize; 2]) -> Matrix<'a> {
        let values = &self.values[top * self.row_stride + left * self.column_stride..];
        Matrix { values, rows: rows.min(self.rows - top), columns: columns.min(self.columns - left), ..self }
    }

    pub(crate) fn layout(self) -> [usize; 4] {
        [self.rows, self.columns, self.row_stride, self.column_stride]
    }

    /// Whether both are views of the very same elements.
    pub(crate) fn is_same_as(self, other: Matrix<'_>) -> bool {
        self.values.as_ptr() == other.values.as_ptr() && self.layout() == other.layout()
    }

    pub(crate) fn has_dense_rows(self) -> bool {
        self.column_stride == 1 || self.columns == 1
    }

    /// Only where the rows are dense.
    #[inline(always)]
    pub(crate) fn row(self, index: usize) -> &'a [f32] {
        &self.values[index * self.row_stride..][..self.columns]
    }

    #[inline(always)]
    pub(crate) fn at(self, row: usize, column: usize) -> f32 {
        self.values[row * self.row_stride + column * self.column_stride]
    }

    /// The same matrix, copied into `room` unless its rows are dense already.
    pub(crate) fn with_dense_rows(self, room: &'a mut Vec<f32>) -> Matrix<'a> {
        if self.has_dense_rows() {
            return self;
        }
        room.resize(self.rows * self.columns, 0.0);
        crate::transpose(&self.transposed(), room, self.columns);
        Matrix { values: room, row_stride: self.columns, column_stride: 1, ..self }
    }
}
