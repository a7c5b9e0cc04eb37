//! Checks that a program is well formed, in time linear in its size. In the main graph and in each function:
//!
//! - every edge comes from a node that exists, and from an output that the node has;
//! - a node has as many inputs as its op or function takes, of the types that it takes;
//! - every function that an attribute names is in the library;
//! - the functions of a call, `If`, `Case` or `While` take what the node gives, and return what it promises;
//! - every cycle goes through a `NextIteration`;
//! - a function's arguments and results are `_Arg` and `_Retval` nodes of its body.
//!
//! An unknown op is no fault here: it matters only if a run reaches it.

use smallvec::SmallVec;

use super::signature::{self, Arg, Definition};
use super::{Attr, CallKind, Findings, Function, Graph, Library, Name, Node, NodeId, Program, Type, topological_order};
use crate::Result;

pub(crate) fn verify(program: &Program) -> Result<()> {
    verify_where(program, |_| true)
}

/// Checks the main graph, and the functions that are `wanted`.
pub(crate) fn verify_where(program: &Program, wanted: impl Fn(&Function) -> bool) -> Result<()> {
    let mut findings = Findings::default();
    Verifier { graph: &program.graph, library: &program.library, findings: &mut findings }.check_graph();
    for function in program.library.values().filter(|function| wanted(function)) {
        findings.enter(Some(&function.name));
        let mut verifier = Verifier { graph: &function.body, library: &program.library, findings: &mut findings };
        verifier.check_ends(function);
        verifier.check_graph();
    }
    findings.into_result()
}

struct Verifier<'a> {
    graph: &'a Graph,
    library: &'a Library,
    findings: &'a mut Findings,
}

impl Verifier<'_> {
    fn check_ends(&mut self, function: &Function) {
        let has_op = |id: &NodeId, op: &str| self.graph.get(*id).is_some_and(|node| node.op == op);
        if !function.args.iter().all(|id| has_op(id, "_Arg")) {
            self.findings.add(|| "an argument is not an _Arg node of the body".into());
        }
        if !function.results.iter().all(|id| has_op(id, "_Retval")) {
            self.findings.add(|| "a result is not a _Retval node of the body".into());
        }
        if !function.control_results.iter().all(|&id| self.graph.get(id).is_some()) {
            self.findings.add(|| "a control result is a node that was removed".into());
        }
    }

    fn check_graph(&mut self) {
        let (mut is_whole, mut is_in_order) = (true, true);
        for (id, node) in self.graph.iter() {
            is_in_order &= node.sources().all(|source| source < id);
            if node.sources().any(|source| self.graph.get(source).is_none()) {
                self.findings.add(|| format!("{node} reads a node that was removed"));
                is_whole = false;
            } else if let Err(error) = self.check_inputs(node) {
                self.findings.add(|| format!("{node}: {error}"));
            }
            if !node.attrs.may_refer() {
                continue;
            }
            self.check_callees(node);
            // Attributes that start with `_` are hints, which may outlive the functions that they name.
            for (name, attr) in node.attrs.iter().filter(|(name, _)| !name.starts_with('_')) {
                self.check_functions(node, name, attr);
            }
        }
        if is_whole
            && !is_in_order
            && let Err(cycle) = topological_order(self.graph)
        {
            self.findings.add(|| cycle.to_string());
        }
    }

    /// Fails if the node's attributes don't say what inputs it takes.
    fn check_inputs(&mut self, node: &Node) -> Result<()> {
        let mut given = SmallVec::<[_; 4]>::new();
        (0..node.inputs.len()).for_each(|at| given.push(self.input_type(node, at)));
        let is_open = |args: &[Arg]| args.iter().any(|arg| arg.has_placeholder(&node.attrs));
        match Definition::find(&node.op, self.library) {
            Some(Definition::Op(signature)) if !is_open(&signature.inputs) => {
                let count = signature.inputs.iter().map(|arg| arg.count(&node.attrs)).sum::<Result<usize>>()?;
                if self.check_count(node, count) {
                    let mut given = given.iter().copied().enumerate();
                    for arg in &signature.inputs {
                        for (index, (at, given)) in given.by_ref().take(arg.count(&node.attrs)?).enumerate() {
                            self.check_type(node, at, arg.name, given, arg.edge_type(&node.attrs, index)?);
                        }
                    }
                }
            }
            Some(Definition::Function(function)) if self.check_count(node, function.args.len()) => {
                for (at, arg) in function.args.iter().filter_map(|&id| function.body.get(id)).enumerate() {
                    if let Ok(wanted) = signature::bound_type(arg, &node.attrs) {
                        self.check_type(node, at, arg.name(), given[at], wanted);
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// A function that is called by its own name defines the node, so it can't disagree.
    fn check_callees(&mut self, node: &Node) {
        let (Ok(Some(callees)), Some(signature)) = (node.callees(self.library), signature::find(&node.op)) else {
            return;
        };
        let listed = |arg: Option<&Arg>| arg.and_then(|arg| arg.edge_types(&node.attrs).ok());
        let (args, results) =
            (listed(signature.inputs.get(callees.kind.first_argument())), listed(signature.outputs.first()));
        for (position, called) in callees.functions.iter().enumerate() {
            let Some(function) = self.library.get(&called.name) else { continue };
            let types = |ends: &[NodeId]| -> Option<Vec<_>> {
                ends.iter().map(|&id| signature::bound_type(function.body.get(id)?, &called.attrs).ok()).collect()
            };
            let mut compare = |verb: &str, own: Option<Vec<Type>>, wanted: &Option<Vec<Type>>| {
                if let Some((own, wanted)) = own.zip(wanted.as_ref()).filter(|(own, wanted)| own != *wanted) {
                    let difference = describe_difference(&own, wanted);
                    self.findings
                        .add(|| format!("{node} runs the function `{}`, which {verb} {difference}", called.name));
                }
            };
            compare("takes", types(&function.args), &args);
            if callees.kind != CallKind::While || position > 0 {
                compare("returns", types(&function.results), &results);
            } else if function.results.len() != 1 {
                self.findings.add(|| format!("{node}: its condition `{}` should return one value", called.name));
            }
        }
    }

    /// The type of an input, where its source says. Reports a slot that the source doesn't have.
    fn input_type(&mut self, node: &Node, at: usize) -> Option<Type> {
        let (source, slot) = (&self.graph[node.inputs[at].node], node.inputs[at].slot as usize);
        let definition = Definition::find(&source.op, self.library)?;
        let count = definition.output_count(&source.attrs).ok()?;
        if slot >= count {
            self.findings.add(|| format!("{node} reads output {slot} of {source}, which has {count}"));
            return None;
        }
        definition.output_type(&source.attrs, slot).ok()
    }

    fn check_count(&mut self, node: &Node, wanted: usize) -> bool {
        let given = node.inputs.len();
        if given != wanted {
            let plural = if wanted == 1 { "" } else { "s" };
            self.findings.add(|| format!("{node} takes {wanted} input{plural}, and has {given}"));
        }
        given == wanted
    }

    fn check_type(&mut self, node: &Node, at: usize, arg: &str, given: Option<Type>, wanted: Type) {
        if let Some(given) = given.filter(|&given| given != wanted && given.dereferenced() != wanted) {
            let source = &self.graph[node.inputs[at].node];
            self.findings.add(|| format!("{node} takes {wanted} as input {at} (`{arg}`), and {source} gives {given}"));
        }
    }

    fn check_functions(&mut self, node: &Node, name: &Name, attr: &Attr) {
        let is_missing =
            |called: &str| !called.is_empty() && !self.library.contains_key(called) && !signature::is_known(called);
        match attr {
            Attr::List(items) => items.iter().for_each(|item| self.check_functions(node, name, item)),
            Attr::Function(called) if is_missing(&called.name) => {
                let message = || format!("{node}: its `{name}` is the function `{}`, which is missing", called.name);
                self.findings.add_near(message, &called.name, self.library.keys().map(Name::as_str));
            }
            _ => {}
        }
    }
}

fn describe_difference(own: &[Type], wanted: &[Type]) -> String {
    match own.iter().zip(wanted).position(|(own, wanted)| own != wanted).filter(|_| own.len() == wanted.len()) {
        Some(at) => format!("{} as value {at}, not {}", own[at], wanted[at]),
        None => format!("{} values, not {}", own.len(), wanted.len()),
    }
}

#[cfg(test)]
mod tests {
    use crate::format::parse_graph_text;

    const X: &str = r#"node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }"#;

    fn check(nodes: &str) -> String {
        let result = parse_graph_text(&format!("{X} {nodes}")).and_then(|program| super::verify(&program));
        result.map_or_else(|error| error.to_string(), |()| "ok".into())
    }

    #[test]
    fn all_faults_are_reported_at_once() {
        let report = check(
            r#"node { name: "few" op: "AddV2" input: "x" }
               node { name: "slot" op: "Sin" input: "x:1" attr { key: "T" value { type: DT_FLOAT } } }
               node { name: "type" op: "LogicalNot" input: "x" }
               node { name: "call" op: "PartitionedCall" attr { key: "f" value { func { name: "bodi" } } } }
               library { function { signature { name: "body" } } }"#,
        );
        insta::assert_snapshot!(report, @r"
        4 faults:
          `few` (AddV2) takes 2 inputs, and has 1
          `slot` (Sin) reads output 1 of `x` (Placeholder), which has 1
          `type` (LogicalNot) takes pred as input 0 (`x`), and `x` (Placeholder) gives f32
          `call` (PartitionedCall): its `f` is the function `bodi`, which is missing; did you mean `body`?
        ");
    }

    #[test]
    fn a_function_must_fit_its_call() {
        let report = check(
            r#"node { name: "call" op: "PartitionedCall" input: "x" attr { key: "f" value { func { name: "f" } } }
                      attr { key: "Tout" value { list { type: [DT_FLOAT, DT_FLOAT] } } } }
               library { function { signature { name: "f" input_arg { name: "a" type: DT_INT32 } } } }"#,
        );
        insta::assert_snapshot!(report, @r"
        2 faults:
          `call` (PartitionedCall) runs the function `f`, which takes s32 as value 0, not f32
          `call` (PartitionedCall) runs the function `f`, which returns 0 values, not 2
        ");
    }

    #[test]
    fn a_cycle_needs_a_next_iteration() {
        let graph = r#"node { name: "merge" op: "Merge" input: ["x", "next"]
                              attr { key: "N" value { i: 2 } } attr { key: "T" value { type: DT_FLOAT } } }
                       node { name: "next" op: "NextIteration" input: "merge" }"#;
        assert_eq!(check(graph), "ok");
        assert!(
            check(&graph.replace("NextIteration", "Identity"))
                .ends_with("`merge` (Merge) -> `next` (Identity) -> `merge`")
        );
    }

    #[test]
    fn an_unknown_op_is_no_fault() {
        assert_eq!(
            check(r#"node { name: "y" op: "Custom" input: "x" } node { name: "z" op: "Other" input: "y:7" }"#),
            "ok"
        );
    }
}
