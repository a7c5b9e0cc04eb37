//! An inspection for a terminal.

use std::fmt;

use tpusim_tensor::setting::{Setting, Value};

use super::{ChannelInfo, Inspection, ModelKind, OpProblem, Problem, TensorInfo};
use crate::graph::PartialShape;
use crate::report::table::{Table, heading, joined, wrapped};
use crate::units::count;

/// The JSON has all the rows.
const MOST_ROWS: usize = 40;
const MOST_NODES: usize = 3;

/// Without styles.
impl fmt::Display for Inspection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", anstream::adapter::strip_str(&self.styled()))
    }
}

impl Inspection {
    pub(crate) fn styled(&self) -> String {
        let signatures =
            self.signatures.iter().map(|it| [it.name.clone(), it.inputs.join(", "), it.outputs.join(", ")]);
        let clusters =
            self.clusters.iter().map(|it| [it.name.clone(), it.replicas.to_string(), it.cores_per_replica.to_string()]);
        joined([
            heading(&self.title()) + "\n",
            section("Signatures", ["name", "inputs", "outputs"], signatures.collect()),
            section("Inputs", ["", ""], self.inputs.iter().map(tensor_row).collect()),
            section("Outputs", ["", ""], self.outputs.iter().map(tensor_row).collect()),
            section("Clusters", ["name", ">replicas", ">cores each"], clusters.collect()),
            section("Channels", ["key", "direction", "values", ""], self.channels.iter().map(channel_row).collect()),
            self.ops_section(),
            self.remarks(),
        ])
    }

    fn title(&self) -> String {
        let (kind, node, function) = match self.kind {
            ModelKind::Graph => ("TensorFlow graph", "node", "function"),
            ModelKind::SavedModel => ("SavedModel", "node", "function"),
            ModelKind::Hlo => ("HLO module", "instruction", "computation"),
        };
        format!("{kind}: {}, {}", count(self.nodes as u64, node), count(self.functions as u64, function))
    }

    /// Every op is listed, since the point is to see them in one go.
    fn ops_section(&self) -> String {
        let group = |ops: &[OpProblem]| {
            let line = |op: &OpProblem| {
                let more = op.nodes.len().checked_sub(MOST_NODES).filter(|&more| more > 0);
                let nodes = op.nodes.iter().take(MOST_NODES).cloned().chain(more.map(|more| format!("{more} more")));
                wrapped("  ", &format!("{}: {}", op.op, nodes.collect::<Vec<_>>().join(", "))) + "\n"
            };
            format!("{}\n{}", heading(&ops[0].problem.title()), ops.iter().map(line).collect::<String>())
        };
        self.ops.chunk_by(|a, b| a.problem == b.problem).map(group).collect::<Vec<_>>().join("\n")
    }

    fn remarks(&self) -> String {
        let findings = self.findings.iter().take(MOST_ROWS);
        let mut lines: Vec<String> =
            findings.map(|it| wrapped(if it.is_certain { "fault: " } else { "warning: " }, &it.message)).collect();
        lines.extend((self.findings.len() > MOST_ROWS).then(|| omitted(self.findings.len())));
        if let Some(refusal) = &self.refusal {
            lines.push(heading("It can't run as it is"));
            lines.extend(refusal.lines().map(|line| wrapped("  ", line.trim_start())));
        } else if self.clusters.is_empty() {
            let note = format!("The model has no TPU cluster; {} tries it on a TPU.", Setting::AutoCluster);
            lines.push(wrapped("note: ", &note));
        }
        if lines.is_empty() && self.ops.is_empty() {
            lines.push("Every op is supported where it stands, and no channel is miswired.".into());
        }
        lines.into_iter().map(|line| line + "\n").collect()
    }
}

impl Problem {
    fn title(self) -> String {
        let title = match self {
            Problem::Unknown => "Unknown ops: neither TensorFlow's nor functions of the library",
            Problem::Unsupported => "Unsupported ops: tpusim does not implement them",
            Problem::NeedsTpu => "Ops that run only on a TPU, but are on the host",
            Problem::NeedsHost => &format!(
                "Ops that a TPU can't run: put them in a region, or use {}",
                Setting::SoftPlacement.at(Value::On)
            ),
            Problem::MovedToHost => "Ops that a TPU can't run, which soft placement moves to the host",
            Problem::HostOnly => "Ops that a TPU can't run, which would stay on the host",
        };
        title.into()
    }
}

fn section<const N: usize>(title: &str, headings: [&str; N], rows: Vec<[String; N]>) -> String {
    let mut table = Table::new(&headings);
    rows.iter().take(MOST_ROWS).for_each(|row| table.row(row));
    let more = if rows.len() > MOST_ROWS { omitted(rows.len()) + "\n" } else { String::new() };
    table.section(title, &more)
}

fn omitted(rows: usize) -> String {
    format!("  and {} more; {} has them all", rows - MOST_ROWS, Setting::WholeAnswer)
}

fn tensor_row(tensor: &TensorInfo) -> [String; 2] {
    let shape = PartialShape(tensor.shape.as_deref().map(Into::into));
    [tensor.name.clone(), format!("{}{shape}", tensor.dtype)]
}

fn channel_row(channel: &ChannelInfo) -> [String; 4] {
    let when = if channel.is_conditional { "conditional" } else { "" };
    [channel.key.clone(), channel.direction.words().into(), channel.values.join(" "), when.into()]
}
