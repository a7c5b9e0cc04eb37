//! The cheapest cut of a network, by Dinitz's algorithm.

pub(super) type Vertex = usize;

pub(super) const SOURCE: Vertex = 0;
pub(super) const SINK: Vertex = 1;
/// No cheapest cut has an edge of this price, and sums of it don't overflow.
pub(super) const FORBIDDEN: u64 = 1 << 60;

/// Edge `n ^ 1` is the reverse of edge `n`.
struct Pipe {
    to: Vertex,
    room: u64,
}

pub(super) struct Network {
    edges: Vec<Pipe>,
    leaving: Vec<Vec<usize>>,
}

impl Network {
    pub fn new() -> Network {
        Network { edges: Vec::new(), leaving: vec![Vec::new(); 2] }
    }

    pub fn add_vertex(&mut self) -> Vertex {
        self.leaving.push(Vec::new());
        self.leaving.len() - 1
    }

    /// A cut pays the price if it puts `from` with the source and `to` with the sink.
    pub fn add_edge(&mut self, from: Vertex, to: Vertex, price: u64) {
        if from != to && from != SINK && to != SOURCE && price > 0 {
            for (from, to, room) in [(from, to, price), (to, from, 0)] {
                self.leaving[from].push(self.edges.len());
                self.edges.push(Pipe { to, room });
            }
        }
    }

    /// For each vertex, whether the cheapest cut puts it with the source. Some cut must have no forbidden edge.
    pub fn cut(mut self) -> Vec<bool> {
        loop {
            let depths = self.depths();
            if depths[SINK].is_none() {
                return depths.iter().map(Option::is_some).collect();
            }
            self.fill_shortest_paths(&depths);
        }
    }

    /// From the source, along edges that have room.
    fn depths(&self) -> Vec<Option<usize>> {
        let (mut depths, mut queue) = (vec![None; self.leaving.len()], std::collections::VecDeque::from([(SOURCE, 0)]));
        depths[SOURCE] = Some(0);
        while let Some((vertex, depth)) = queue.pop_front() {
            for edge in self.leaving[vertex].iter().map(|&edge| &self.edges[edge]).filter(|edge| edge.room > 0) {
                if depths[edge.to].is_none() {
                    depths[edge.to] = Some(depth + 1);
                    queue.extend((edge.to != SINK).then_some((edge.to, depth + 1)));
                }
            }
        }
        depths
    }

    /// A path may end at the sink from any depth, so that parts of the network which differ in depth fill in one phase.
    fn fill_shortest_paths(&mut self, depths: &[Option<usize>]) {
        let (mut tried, mut path) = (vec![0; self.leaving.len()], Vec::<usize>::new());
        loop {
            let vertex = path.last().map_or(SOURCE, |&edge| self.edges[edge].to);
            if vertex == SINK {
                let flow = path.iter().map(|&edge| self.edges[edge].room).min().unwrap_or(0);
                for edge in path.drain(..) {
                    self.edges[edge].room -= flow;
                    self.edges[edge ^ 1].room += flow;
                }
                continue;
            }
            let leads_on =
                |edge: &Pipe| edge.room > 0 && (edge.to == SINK || depths[edge.to] == depths[vertex].map(|it| it + 1));
            match self.leaving[vertex].get(tried[vertex]) {
                Some(&edge) if leads_on(&self.edges[edge]) => path.push(edge),
                Some(_) => tried[vertex] += 1,
                None => match path.pop() {
                    Some(edge) => tried[self.edges[edge ^ 1].to] += 1,
                    None => return,
                },
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn the_cut_is_the_cheapest_of_all() {
        const VERTICES: usize = 8;
        let mut rng = rand_pcg::Pcg32::seed_from_u64(1);
        for _ in 0..300 {
            let mut edge = || (rng.random_range(0..VERTICES), rng.random_range(0..VERTICES), rng.random_range(0..9));
            let (edges, mut network) = (Vec::from_iter((0..20).map(|_| edge())), Network::new());
            (2..VERTICES).for_each(|_| _ = network.add_vertex());
            edges.iter().for_each(|&(from, to, price)| network.add_edge(from, to, price));
            let price = |with_source: &dyn Fn(Vertex) -> bool| -> u64 {
                edges.iter().filter(|&&(from, to, _)| with_source(from) && !with_source(to)).map(|it| it.2).sum()
            };
            let all = (0..1 << (VERTICES - 2)).map(|bits: usize| price(&|vertex| (bits << 2 | 1) >> vertex & 1 == 1));
            let found = network.cut();
            assert_eq!(Some(price(&|vertex| found[vertex])), all.min());
        }
    }
}
