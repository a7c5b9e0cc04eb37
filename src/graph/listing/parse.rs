//! Makes a program of a listing's lines. It is not yet verified.

use std::sync::Arc;

use super::cursor::Cursor;
use super::lines::{Head, Line, UnlinkedNode, read_line};
use super::values::ValueReader;
use super::{TensorMaker, complete, input_types};
use crate::error::bail;
use crate::graph::{Attrs, DeclaredAttr, Function, Graph, Library, Name, NodeId, Program};
use crate::suggest::did_you_mean;
use crate::{Error, Result};

/// Something with the number of its line.
type Numbered<T> = (usize, T);

struct FunctionLines {
    line: usize,
    head: Head,
    declared_attrs: Vec<DeclaredAttr>,
    nodes: Vec<Numbered<UnlinkedNode>>,
}

#[derive(Default)]
struct Lines {
    /// It has neither nodes nor functions yet.
    program: Program,
    main: Vec<Numbered<UnlinkedNode>>,
    functions: Vec<FunctionLines>,
}

fn on_line(number: usize) -> impl Fn(Error) -> Error {
    move |error| error.within(format_args!("line {number}"))
}

pub(crate) fn parse(text: &str, tensors: TensorMaker) -> Result<Program> {
    let mut lines = Lines::default();
    for (number, line) in (1..).zip(text.lines().map(Cursor)).filter(|(_, line)| !line.is_done()) {
        read_line(line, ValueReader::new(tensors)).and_then(|line| lines.add(number, line)).map_err(on_line(number))?;
    }
    let Lines { mut program, main, functions } = lines;
    let signatures = signatures(&functions)?;
    program.graph = connect(main, &signatures)?.0;
    for function in functions {
        program.library.insert(function.head.name.clone(), Arc::new(function.build(&signatures)?));
    }
    Ok(program)
}

impl Lines {
    fn add(&mut self, number: usize, line: Line) -> Result<()> {
        match (line, self.functions.last_mut()) {
            (Line::Node(draft), None) => self.main.push((number, draft)),
            (Line::Node(UnlinkedNode { node, .. }), Some(_)) if matches!(&*node.op, "_Arg" | "_Retval") => {
                bail!("{node} is among a function's nodes, but its arguments and results belong in its first line")
            }
            (Line::Node(draft), Some(function)) => function.nodes.push((number, draft)),
            (Line::Function(head), _) => {
                self.functions.push(FunctionLines { line: number, head, declared_attrs: Vec::new(), nodes: Vec::new() })
            }
            (Line::Declared(attr), Some(function)) => function.declared_attrs.push(attr),
            (Line::Declared(_), None) => bail!("only a function declares attributes"),
            (Line::Versions(versions), _) => set_versions(&mut self.program, &versions)?,
            (Line::Gradient(gradient), _) => self.program.gradients.push(gradient),
        }
        Ok(())
    }
}

fn set_versions(program: &mut Program, versions: &Attrs) -> Result<()> {
    const KNOWN: [&str; 3] = ["producer", "min_consumer", "bad_consumers"];
    if let Some((other, _)) = versions.iter().find(|(name, _)| !KNOWN.contains(&name.as_str())) {
        bail!("there is no version `{other}` among {}", KNOWN.join(", "));
    }
    let narrow = |number: i64| i32::try_from(number).map_err(|_| Error::invalid(format!("{number} is no version")));
    let bad: Vec<i64> = versions.optional("bad_consumers")?.unwrap_or_default();
    program.producer = narrow(versions.get("producer")?)?;
    program.consumers =
        (narrow(versions.optional("min_consumer")?.unwrap_or(0))?, bad.into_iter().map(narrow).collect::<Result<_>>()?);
    Ok(())
}

/// The functions with nothing but their results, which tell the types of a call's outputs.
fn signatures(functions: &[FunctionLines]) -> Result<Library> {
    let mut library = Library::default();
    for FunctionLines { line, head, .. } in functions {
        let mut function = Function::default();
        function.results = head.results.iter().map(|result| function.body.add(result.node.clone())).collect();
        if library.insert(head.name.clone(), Arc::new(function)).is_some() {
            bail!("line {line}: two functions are named `{}`", head.name);
        }
    }
    Ok(library)
}

impl FunctionLines {
    fn build(self, signatures: &Library) -> Result<Function> {
        let FunctionLines { line, head: Head { name, args, results, control_results, attrs }, declared_attrs, nodes } =
            self;
        let (arg_count, first_result) = (args.len(), args.len() + nodes.len());
        let in_head = |ends: Vec<UnlinkedNode>| ends.into_iter().map(move |end| (line, end));
        let (body, ids) = connect(in_head(args).chain(nodes).chain(in_head(results)).collect(), signatures)?;
        let control_results = control_results.iter().map(|name| find(&body, name).map_err(on_line(line)));
        Ok(Function {
            name,
            args: ids[..arg_count].to_vec(),
            results: ids[first_result..].to_vec(),
            control_results: control_results.collect::<Result<_>>()?,
            body,
            attrs,
            declared_attrs,
        })
    }
}

/// The graph of these nodes, and their ids.
fn connect(drafts: Vec<Numbered<UnlinkedNode>>, signatures: &Library) -> Result<(Graph, Vec<NodeId>)> {
    let (mut graph, mut edges) = (Graph::default(), Vec::new());
    for (line, UnlinkedNode { node, inputs, controls }) in drafts {
        if node.name().is_empty() || node.op.is_empty() {
            bail!("line {line}: {node} lacks a name or an op");
        }
        // Nothing reads a result, so one whose name is taken may get another.
        if node.op != "_Retval" && graph.find(node.name()).is_some() {
            bail!("line {line}: two nodes are named `{}`", node.name());
        }
        edges.push((line, graph.add(node), inputs, controls));
    }
    for (line, id, inputs, controls) in &edges {
        let source = |name: &Name| find(&graph, name).map_err(on_line(*line));
        let inputs = inputs.iter().map(|(name, slot)| Ok(source(name)?.output(*slot))).collect::<Result<_>>()?;
        let controls = controls.iter().map(source).collect::<Result<_>>()?;
        (graph[*id].inputs, graph[*id].controls) = (inputs, controls);
        let types = input_types(&graph, *id, signatures);
        complete(&mut graph[*id], types.as_deref());
    }
    Ok((graph, edges.into_iter().map(|(_, id, ..)| id).collect()))
}

fn find(graph: &Graph, name: &str) -> Result<NodeId> {
    graph.find(name).ok_or_else(|| {
        let hint = did_you_mean(name, graph.iter().map(|(_, node)| node.name().as_str()));
        Error::invalid(format!("there is no node `{name}`{hint}"))
    })
}
