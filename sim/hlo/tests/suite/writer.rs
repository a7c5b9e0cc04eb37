//! Random straight-line programs, for holding one way of evaluating against another.

use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;
use tpusim_hlo::ArrayShape;
use tpusim_tensor::{DType, Tensor};

/// What a program is made of.
pub struct Menu {
    pub types: &'static [DType],
    pub lengths: &'static [usize],
    /// A step that would make a larger array is left out.
    pub most_elements: usize,
    /// A product of floats has the same bits only where it is too small for the tuned kernel.
    pub has_float_products: bool,
}

/// A program being written. Value `i` is named `vi`.
struct Writer {
    menu: &'static Menu,
    rng: Pcg64,
    shapes: Vec<ArrayShape>,
    text: String,
}

fn list(numbers: impl IntoIterator<Item = usize>) -> String {
    numbers.into_iter().map(|number| number.to_string()).collect::<Vec<_>>().join(",")
}

impl Writer {
    fn emit(&mut self, dtype: DType, dims: &[usize], definition: String) -> usize {
        self.shapes.push(ArrayShape::new(dtype, dims));
        self.text += &format!("v{} = {} {definition}\n", self.shapes.len() - 1, ArrayShape::new(dtype, dims));
        self.shapes.len() - 1
    }

    /// A value of `shape`: an earlier one, or a constant spread over it.
    fn partner(&mut self, shape: &ArrayShape) -> usize {
        let alike: Vec<usize> = (0..self.shapes.len()).filter(|&value| self.shapes[value] == *shape).collect();
        match self.rng.random_range(0..4) {
            0 => {
                let constant = self.emit(shape.dtype, &[], "constant(3)".into());
                self.emit(shape.dtype, &shape.dims, format!("broadcast(v{constant}), dimensions={{}}"))
            }
            1 if shape.rank() > 0 => self.emit(shape.dtype, &shape.dims, "iota(), iota_dimension=0".into()),
            _ => *alike.choose(&mut self.rng).unwrap(),
        }
    }

    fn compute(&mut self, x: usize) -> usize {
        let shape = self.shapes[x].clone();
        let (y, dtype, dims) = (self.partner(&shape), shape.dtype, &shape.dims);
        match *["add", "multiply", "subtract", "maximum", "select", "convert", "abs"].choose(&mut self.rng).unwrap() {
            "select" => {
                let less = self.emit(DType::Pred, dims, format!("compare(v{x}, v{y}), direction=LT"));
                self.emit(dtype, dims, format!("select(v{less}, v{y}, v{x})"))
            }
            "convert" => {
                let dtype = *self.menu.types.choose(&mut self.rng).unwrap();
                self.emit(dtype, dims, format!("convert(v{x})"))
            }
            "abs" => self.emit(dtype, dims, format!("abs(v{x})")),
            op => self.emit(dtype, dims, format!("{op}(v{x}, v{y})")),
        }
    }

    /// Indices of `dims` for an axis of `len`, now and then beyond it, that follow from the argument.
    fn indices(&mut self, dims: &[usize], len: usize) -> usize {
        let [factor, bound, two] = [self.rng.random_range(1..50), len + 4, 2].map(|number| {
            let constant = self.emit(DType::S32, &[], format!("constant({number})"));
            self.emit(DType::S32, dims, format!("broadcast(v{constant}), dimensions={{}}"))
        });
        let mut index = self.emit(DType::S32, dims, "broadcast(key), dimensions={}".into());
        if !dims.is_empty() {
            let numbers = self.emit(DType::S32, dims, "iota(), iota_dimension=0".into());
            index = self.emit(DType::S32, dims, format!("add(v{index}, v{numbers})"));
        }
        for (op, other) in [("multiply", factor), ("remainder", bound), ("subtract", two)] {
            index = self.emit(DType::S32, dims, format!("{op}(v{index}, v{other})"));
        }
        index
    }

    /// An op that joins, picks, updates or reduces.
    fn reshape_much(&mut self, x: usize) -> usize {
        let shape = self.shapes[x].clone();
        let (dtype, mut dims, rank) = (shape.dtype, shape.dims.clone(), shape.rank());
        let (axis, y, one) =
            (self.rng.random_range(0..rank), self.partner(&shape), self.emit(dtype, &[], "constant(1)".into()));
        let combiner = format!("{}.{dtype}", ["add", "maximum"].choose(&mut self.rng).unwrap());
        match self.rng.random_range(0..7) {
            0 => {
                dims[axis] *= 2;
                self.emit(dtype, &dims, format!("concatenate(v{y}, v{x}), dimensions={{{axis}}}"))
            }
            1 => {
                let edges = Vec::from_iter((0..rank).map(|_| [0, 0].map(|_| self.rng.random_range(0..3))));
                dims.iter_mut().zip(&edges).for_each(|(len, [low, high])| *len += low + high);
                let padding = Vec::from_iter(edges.iter().map(|[low, high]| format!("{low}_{high}"))).join("x");
                self.emit(dtype, &dims, format!("pad(v{x}, v{one}), padding={padding}"))
            }
            2 => {
                let axes = Vec::from_iter((0..rank).filter(|&it| it == axis || self.rng.random_bool(0.3)));
                let kept = Vec::from_iter((0..rank).filter(|it| !axes.contains(it)).map(|it| dims[it]));
                let total = self.emit(
                    dtype,
                    &kept,
                    format!("reduce(v{x}, v{one}), dimensions={{{}}}, to_apply={combiner}", list(axes)),
                );
                self.emit(dtype, &[kept, vec![1]].concat(), format!("reshape(v{total})"))
            }
            choice @ (3 | 4) => {
                let starts = Vec::from_iter(dims.iter().map(|&len| format!("v{}", self.indices(&[], len)))).join(", ");
                dims[axis] = dims[axis].div_ceil(2);
                let sizes = list(dims.iter().copied());
                let part =
                    self.emit(dtype, &dims, format!("dynamic-slice(v{x}, {starts}), dynamic_slice_sizes={{{sizes}}}"));
                if choice == 3 {
                    part
                } else {
                    self.emit(dtype, &shape.dims, format!("dynamic-update-slice(v{y}, v{part}, {starts})"))
                }
            }
            choice => {
                let (count, window) = (dims[0] + 1, list(1..rank));
                let rows = self.indices(&[count], dims[0]);
                dims[0] = 1;
                let geometry = format!(
                    "start_index_map={{0}}, index_vector_dim=1, slice_sizes={{{}}}",
                    list(dims.iter().copied())
                );
                dims[0] = count;
                let picked = self.emit(
                    dtype,
                    &dims,
                    format!("gather(v{x}, v{rows}), offset_dims={{{window}}}, collapsed_slice_dims={{0}}, {geometry}"),
                );
                let geometry = "inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1";
                let scatter = format!(
                    "scatter(v{y}, v{rows}, v{picked}), update_window_dims={{{window}}}, {geometry}, to_apply={combiner}"
                );
                if choice == 5 { picked } else { self.emit(dtype, &shape.dims, scatter) }
            }
        }
    }

    fn rearrange(&mut self, x: usize) -> usize {
        let ArrayShape { dtype, mut dims, .. } = self.shapes[x].clone();
        let (rank, axis) = (dims.len(), self.rng.random_range(0..dims.len()));
        let mut order: Vec<usize> = (0..rank).collect();
        order.shuffle(&mut self.rng);
        let shuffled: Vec<usize> = order.iter().map(|&axis| dims[axis]).collect();
        match self.rng.random_range(0..6) {
            0 => self.emit(dtype, &shuffled, format!("transpose(v{x}), dimensions={{{}}}", list(order))),
            1 => self.emit(dtype, &shuffled, format!("reshape(v{x})")),
            2 => self.emit(dtype, &dims, format!("reverse(v{x}), dimensions={{{axis}}}")),
            3 if rank < 4 => {
                dims.insert(axis, 3);
                let kept = list((0..=rank).filter(|&it| it != axis));
                self.emit(dtype, &dims, format!("broadcast(v{x}), dimensions={{{kept}}}"))
            }
            4 if rank == 2 && (dtype.is_integer() || self.menu.has_float_products) => {
                let contracting = format!("lhs_contracting_dims={{{axis}}}, rhs_contracting_dims={{{axis}}}");
                self.emit(dtype, &[dims[1 - axis]; 2], format!("dot(v{x}, v{x}), {contracting}"))
            }
            _ => {
                let range = |it: usize| format!("[0:{}:{}]", dims[it], if it == axis { 2 } else { 1 });
                let ranges = (0..rank).map(range).collect::<Vec<_>>().join(",");
                dims[axis] = dims[axis].div_ceil(2);
                self.emit(dtype, &dims, format!("slice(v{x}), slice={{{ranges}}}"))
            }
        }
    }
}

/// Its text and its arguments.
pub fn random_program(seed: u64, menu: &'static Menu) -> (String, [Tensor; 2]) {
    let mut writer =
        Writer { menu, rng: Pcg64::seed_from_u64(seed), shapes: Vec::new(), text: "key = s32[] parameter(1)\n".into() };
    let dims = [(); 2].map(|()| *menu.lengths.choose(&mut writer.rng).unwrap());
    let values: Vec<f64> = (0..dims[0] * dims[1]).map(|_| writer.rng.random_range(-2.5..2.5)).collect();
    let argument = Tensor::from_f64s(*menu.types.choose(&mut writer.rng).unwrap(), &dims, &values);
    let mut made = vec![writer.emit(argument.dtype(), &dims, "parameter(0)".into())];
    while made.len() <= 20 {
        let (x, before) = (
            *made[made.len().saturating_sub(3)..].choose(&mut writer.rng).unwrap(),
            (writer.text.len(), writer.shapes.len()),
        );
        let next = match writer.rng.random_range(0..4) {
            0 => writer.rearrange(x),
            1 => writer.reshape_much(x),
            _ => writer.compute(x),
        };
        if writer.shapes[before.1..].iter().all(|shape| shape.elements() <= menu.most_elements) {
            made.push(next);
        } else {
            writer.text.truncate(before.0);
            writer.shapes.truncate(before.1);
        }
    }
    let results = [made[20], made[19], made[19], *made.choose(&mut writer.rng).unwrap()];
    let [shapes, names] =
        [results.map(|value| writer.shapes[value].to_string()), results.map(|value| format!("v{value}"))];
    let mut text = String::new();
    for (op, dtype) in ["add", "maximum"].into_iter().flat_map(|op| DType::ALL.iter().map(move |dtype| (op, dtype))) {
        if menu.types.contains(dtype) {
            text += &format!(
                "{op}.{dtype} {{ a = {dtype}[] parameter(0)  b = {dtype}[] parameter(1)  ROOT c = {dtype}[] {op}(a, b) }}\n"
            );
        }
    }
    text += &format!("ENTRY main {{\n{}ROOT all = ({}) tuple({})\n}}", writer.text, shapes.join(","), names.join(","));
    (text, [argument, Tensor::scalar(writer.rng.random_range(0..100))])
}
