//! Lowers plans to the programs that the plan kernel reads.

use rccl_kernels::layout::{
    self, LINE_BYTES, MAX_PROGRAM_WORDS, PIECE_BYTES, PLACE_CELL, PLACE_INPUT, PLACE_OUTPUT,
    Schedule,
};
use rccl_plan::{Cut, Place, Plan};

use crate::scratch::{Layout, Seats};

/// A plan without cells needs tiles only to keep their length within 32 bits.
const LONGEST_TILE: usize = 1 << 30;

/// A program's place among the words of all programs, and its shape.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Program {
    first_word: usize,
    steps: usize,
    places: usize,
    stages: usize,
    cut: Cut,
    cell_bytes: usize,
    slot_bytes: usize,
}

impl Program {
    /// Appends the program for `plan` to `words`.
    pub(crate) fn lower(plan: &Plan, layout: &Layout, seats: &Seats, words: &mut Vec<u64>) -> Self {
        let cell_bytes = match layout.slot_bytes.checked_div(plan.cells) {
            None => LONGEST_TILE,
            Some(room @ PIECE_BYTES..) => room / PIECE_BYTES * PIECE_BYTES,
            Some(room) => room / LINE_BYTES * LINE_BYTES,
        };
        let (mut steps, mut places) = (Vec::new(), Vec::new());
        for step in &plan.steps {
            let parts = match step.sources.len() {
                _ if !step.reduces() => 0,
                ..=2 => 1,
                3..=4 => 2,
                _ => 4,
            };
            steps.extend((0..parts.max(1)).map(|part| layout::Step {
                first_place: places.len() as u16,
                sources: step.sources.len() as u8,
                targets: step.targets.len() as u8,
                stage: step.stage as u8,
                chunk: step.chunk as u8,
                parts,
                part,
            }));
            let in_buffer = |rank, chunk| (rank << 24 | chunk << 16 | step.stage << 8) as u64;
            let encode = |place: &Place, is_source: u64| match *place {
                Place::Input { rank, chunk } => PLACE_INPUT | in_buffer(rank, chunk),
                Place::Output { rank, chunk } => PLACE_OUTPUT | in_buffer(rank, chunk),
                Place::Cell { rank, index } => {
                    let scratch = seats.addresses[seats.of_cell(plan, rank, index)];
                    let address = scratch + (layout.cells + index * cell_bytes) as u64;
                    PLACE_CELL | is_source << 2 | address
                }
                Place::Link { .. } => unreachable!("a plan for one team has no links"),
            };
            places.extend(step.sources.iter().map(|place| encode(place, 1)));
            places.extend(step.targets.iter().map(|place| encode(place, 0)));
        }

        let first_word = words.len();
        let first_step =
            |stage| steps.partition_point(|step| usize::from(step.stage) < stage) as u64;
        words.extend(steps.iter().map(|step| bytemuck::cast::<_, u64>(*step)));
        words.extend(&places);
        words.extend((0..=plan.stages).map(first_step));
        assert!(words.len() - first_word <= MAX_PROGRAM_WORDS);
        let (steps, places) = (steps.len(), places.len());
        let (stages, cut, slot_bytes) = (plan.stages, plan.cut, layout.slot_bytes);
        Self { first_word, steps, places, stages, cut, cell_bytes, slot_bytes }
    }

    /// As many of `lanes` as have a piece to move, in a call whose blocks have `bytes`.
    pub(crate) fn blocks(&self, bytes: usize, lanes: usize) -> usize {
        let chunk_bytes = self.cut.chunks(bytes).stride;
        let (tiles, tile_bytes) = self.tiling(chunk_bytes, lanes);
        chunk_bytes.div_ceil(tiles * tile_bytes)
    }

    /// `programs` is where the words are.
    pub(crate) fn schedule(&self, bytes: usize, blocks: usize, programs: usize) -> Schedule {
        let chunks = self.cut.chunks(bytes);
        let (tiles, tile_bytes) = self.tiling(chunks.stride, blocks);
        Schedule {
            program: (programs + self.first_word * size_of::<u64>()) as u64,
            stride: chunks.stride as u64,
            // The kernel subtracts from it as a signed number.
            end: chunks.end.min(isize::MAX as usize) as u64,
            steps: self.steps as u32,
            places: self.places as u32,
            stages: self.stages as u32,
            tiles: tiles as u32,
            tile_bytes: tile_bytes as u32,
            slot_bytes: self.slot_bytes as u32,
        }
    }

    /// As few tiles for each lane as the cells allow, and their length.
    fn tiling(&self, chunk_bytes: usize, lanes: usize) -> (usize, usize) {
        let share = chunk_bytes.div_ceil(lanes);
        let tiles = share.div_ceil(self.cell_bytes);
        (tiles, share.div_ceil(tiles).next_multiple_of(PIECE_BYTES).min(self.cell_bytes))
    }
}

#[cfg(test)]
mod tests {
    use rccl_plan::{Algorithm, Collective, Fabric};

    use super::*;
    use crate::Options;

    #[test]
    fn every_plan_fits_and_its_tiles_cover_the_chunk() {
        for (ranks, lanes) in [(1, 32), (2, 64), (3, 7), (8, 16), (17, 1), (64, 2)] {
            let (fabric, first_sequence, order_graphs) = (Fabric::Memory, 0, true);
            let options = Options {
                rank: 0,
                ranks,
                has_links: false,
                max_blocks: lanes,
                fabric,
                reducing_rings: false,
                first_sequence,
                order_graphs,
            };
            let layout = Layout::new(&options);
            let pairs = Algorithm::ALL.into_iter().flat_map(|a| Collective::ALL.map(|c| (a, c)));
            for plan in
                pairs.filter_map(|(algorithm, collective)| algorithm.plan(collective, 0, ranks, 0))
            {
                let program = Program::lower(&plan, &layout, &Seats::NONE, &mut Vec::new());
                for bytes in [1, 4097, 135_168, (1 << 32) + 5] {
                    let blocks = program.blocks(bytes, lanes);
                    let schedule = program.schedule(bytes, blocks, 0);
                    let (tiles, tile_bytes) =
                        (schedule.tiles as usize, schedule.tile_bytes as usize);
                    let covered = (blocks * tiles * tile_bytes) as u64;
                    let case = format!("{bytes} bytes on {ranks} ranks");
                    assert!(blocks <= lanes && covered >= schedule.stride, "{case}");
                    assert!(tile_bytes * plan.cells <= layout.slot_bytes, "{case}");
                    assert!(tile_bytes.is_multiple_of(LINE_BYTES), "{case}");
                }
            }
        }
    }
}
