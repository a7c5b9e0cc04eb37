//! Where the cores of a launch meet for collectives. A meeting is one event, however many cores and hops it has.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tpusim_hlo::{Op, Result, Value, eval};

use crate::Moment;
use crate::calendar::Calendar;
use crate::observe::Timeline;
use crate::{Activity, Cost, Program, Time, Track, Transit};

pub(crate) struct Meetings {
    /// By collective and group. Nobody joins a meeting again before it is over, so each has at most one.
    open: FxHashMap<(usize, u32), Meeting>,
    members: Vec<Participant>,
    /// The first member is simulated for all.
    is_folded: bool,
}

#[derive(Default)]
struct Participant {
    core: usize,
    /// By axis. Collectives that overlap take turns on the links that both need.
    links: [Calendar; Transit::AXES],
    outcomes: SmallVec<[(usize, MeetingEnd); 1]>,
}

struct Meeting {
    /// The program and core of the first to come.
    first: (Arc<Program>, usize),
    /// By position in the group.
    operands: Vec<Option<Vec<Value>>>,
    absent: usize,
    /// When the last came, and when the last had its operands, which may be a trip earlier.
    latest: Moment,
    start: Moment,
}

#[derive(Clone, Copy)]
pub(crate) struct Arrival {
    pub now: Moment,
    /// From when the member's part could be under way.
    pub start: Moment,
}

pub(crate) struct MeetingEnd {
    pub value: Value,
    pub all_joined: Time,
    pub end: Moment,
}

pub(crate) enum Joined {
    /// No other member needs to hear of it.
    Quietly,
    /// The last has come, and the others' outcomes are there too.
    Complete {
        group: u32,
        at: Moment,
    },
    DisagreesWith {
        core: usize,
    },
}

impl Meetings {
    pub fn new(cores: impl Iterator<Item = usize>) -> Meetings {
        Meetings {
            open: FxHashMap::default(),
            members: cores.map(|core| Participant { core, ..Participant::default() }).collect(),
            is_folded: false,
        }
    }

    pub fn fold(&mut self) {
        self.is_folded = true;
    }

    pub fn is_folded(&self) -> bool {
        self.is_folded
    }

    pub fn core(&self, member: usize) -> usize {
        self.members[member].core
    }

    /// `operands` is empty if this run doesn't compute the collective's values.
    pub fn join(
        &mut self,
        member: usize,
        program: &Arc<Program>,
        collective: usize,
        operands: Vec<Value>,
        Arrival { now, start }: Arrival,
        timeline: &mut Timeline,
    ) -> Result<Joined> {
        let site = &program.code.collectives[collective];
        let Some((group, position)) = site.membership[member] else {
            let value = eval::zeros(&program.instruction(site.result).shape);
            self.members[member].outcomes.push((collective, MeetingEnd { value, all_joined: now.time, end: now }));
            return Ok(Joined::Quietly);
        };
        if self.is_folded {
            let end = self.carry(program, collective, &[member], start, timeline);
            self.members[member]
                .outcomes
                .push((collective, MeetingEnd { value: Value::Absent, all_joined: now.time, end }));
            return Ok(Joined::Quietly);
        }
        let members = &site.groups[group as usize];
        let meeting = self.open.entry((collective, group)).or_insert_with(|| Meeting {
            first: (program.clone(), self.members[member].core),
            operands: vec![None; members.len()],
            absent: members.len(),
            latest: now,
            start,
        });
        if !Arc::ptr_eq(&meeting.first.0, program) && !agree(&meeting.first.0, program, collective) {
            return Ok(Joined::DisagreesWith { core: meeting.first.1 });
        }
        meeting.operands[position as usize] = Some(operands);
        (meeting.latest, meeting.start) = (meeting.latest.or_later(now), meeting.start.or_later(start));
        meeting.absent -= 1;
        if meeting.absent > 0 {
            return Ok(Joined::Quietly);
        }

        let Meeting { operands, latest, start, .. } = self.open.remove(&(collective, group)).expect("it is open");
        let values = results(program, collective, operands.into_iter().flatten().collect())?;
        let end = self.carry(program, collective, members, start, timeline);
        for (&member, value) in members.iter().zip(values) {
            self.members[member].outcomes.push((collective, MeetingEnd { value, all_joined: latest.time, end }));
        }
        Ok(Joined::Complete { group, at: latest })
    }

    /// Takes the members' links, and gives the end.
    fn carry(
        &mut self,
        program: &Program,
        collective: usize,
        members: &[usize],
        from: Moment,
        timeline: &mut Timeline,
    ) -> Moment {
        let site = &program.code.collectives[collective];
        let Cost { time, transit: Transit { axes, fixed, .. }, .. } = site.cost;
        let (on_wire, mut through) = (time - fixed, from.time);
        for &member in members {
            for (_, links) in
                self.members[member].links.iter_mut().enumerate().filter(|(axis, _)| axes >> axis & 1 == 1)
            {
                if !program.code.starts_early {
                    links.forget_before(from.time);
                }
                through = through.max(links.take(from.time, on_wire));
            }
        }
        let (name, track) =
            (&program.instruction(site.site).name, |member: usize| Track::Links(self.members[member].core));
        let start = timeline.queue(from, through - on_wire, track(members[0]), name);
        let mut end = start;
        members.iter().for_each(|&member| end = timeline.pass(start, time, track(member), Activity::Collective, name));
        end
    }

    pub fn take_outcome(&mut self, member: usize, collective: usize) -> Option<MeetingEnd> {
        let outcomes = &mut self.members[member].outcomes;
        let at = outcomes.iter().position(|(own, _)| *own == collective)?;
        Some(outcomes.swap_remove(at).1)
    }

    /// Those that a later span may follow.
    pub fn moments(&self) -> impl Iterator<Item = Moment> {
        let ends = self.members.iter().flat_map(|member| &member.outcomes).map(|(_, outcome)| outcome.end);
        self.open.values().flat_map(|meeting| [meeting.latest, meeting.start]).chain(ends)
    }

    /// The cores that `member` still waits for.
    pub fn absent(&self, member: usize, program: &Program, collective: usize) -> Vec<usize> {
        let site = &program.code.collectives[collective];
        let Some((group, _)) = site.membership[member] else { return Vec::new() };
        let Some(meeting) = self.open.get(&(collective, group)) else { return Vec::new() };
        let members = site.groups[group as usize].iter().zip(&meeting.operands);
        members.filter(|(_, operands)| operands.is_none()).map(|(&member, _)| self.core(member)).collect()
    }
}

fn agree(one: &Program, other: &Program, collective: usize) -> bool {
    let (ours, theirs) = (&one.code.collectives[collective], &other.code.collectives[collective]);
    let (own, foreign) = (one.instruction(ours.site), other.instruction(theirs.site));
    own.op.opcode() == foreign.op.opcode() && own.shape == foreign.shape && ours.groups == theirs.groups
}

fn results(program: &Program, collective: usize, operands: Vec<Vec<Value>>) -> Result<Vec<Value>> {
    let site = &program.code.collectives[collective];
    let shape = &program.instruction(site.result).shape;
    if operands.iter().any(Vec::is_empty) {
        return Ok(vec![Value::Absent; operands.len()]);
    }
    if !site.sources.is_empty() {
        let from = |source: &Option<u32>| {
            source.map_or_else(|| eval::zeros(shape), |at| Value::one_or_tuple(&operands[at as usize]))
        };
        return Ok(site.sources.iter().map(from).collect());
    }
    let (Op::Collective(op) | Op::CollectiveStart(op)) = &program.instruction(site.site).op else {
        unreachable!("only collectives have a site")
    };
    eval::collective(&program.module.computations, op, operands, shape, program.numerics)
}
