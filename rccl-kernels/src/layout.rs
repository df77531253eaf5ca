//! The memory that the host and the kernels both read: arguments, state and flags.
//!
//! `hip/layout.h` is the twin of this file. Addresses are `u64`, and 0 is none.

use bytemuck::{Pod, Zeroable};

/// Declares constants and structures, and lists them for the test that compares the twin.
macro_rules! shared {
    (
        $($(#[$constant_doc:meta])* const $constant:ident: $kind:ty = $value:expr;)*
        ---
        $($(#[$doc:meta])* struct $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* })*
    ) => {
        $($(#[$constant_doc])* pub const $constant: $kind = $value;)*
        $(
            $(#[$doc])*
            #[derive(Clone, Copy, Debug, Pod, Zeroable)]
            #[repr(C)]
            pub struct $name { $($(#[$field_doc])* pub $field: $type,)* }
        )*

        /// C++ expressions over `hip/layout.h`, each with the value that it has in Rust.
        pub const FACTS: &[(&str, usize)] = &[
            $((stringify!($constant), $constant as usize),)*
            $(
                (concat!("sizeof(", stringify!($name), ")"), size_of::<$name>()),
                $(
                    (
                        concat!("__builtin_offsetof(", stringify!($name), ", ", stringify!($field), ")"),
                        std::mem::offset_of!($name, $field),
                    ),
                    (
                        concat!("sizeof(", stringify!($name), "::", stringify!($field), ")"),
                        size_of::<$type>(),
                    ),
                )*
            )*
        ];
    };
}

shared! {
    /// The most ranks in a node.
    const MAX_RANKS: usize = 64;
    /// The most blocks in a launch. Each block number is a lane, with memory of its own.
    const MAX_LANES: usize = 64;
    /// The widest wave of any chip. Block sizes are multiples of it.
    const MAX_WAVE: usize = 64;
    /// The largest block of a packet kernel.
    const PACKET_THREADS: usize = 1024;
    /// The largest block of the plan and transfer kernels.
    const BULK_THREADS: usize = 512;
    /// The threads that work on one piece: a wave, or half of one.
    const CREW: usize = 32;
    /// Different writers stay this far apart.
    const LINE_BYTES: usize = 128;
    /// The bits of a greeting's word that hold the signature.
    const SIGNATURE_BITS: u32 = 48;
    /// A bit of a greeting that no signature has: the lent buffers must only be read.
    const READ_ONLY: u64 = 1 << 47;
    /// The packets that one block can receive.
    const PACKETS_PER_SLOT: usize = 4096;
    /// The most packets that one block can reduce. Their data must fit in 48 KiB of shared memory.
    const MAX_OPERANDS: usize = 2816;
    /// The most calls in one launch, whose arguments must stay under 4 KiB.
    const MAX_FUSED_CALLS: usize = 32;
    /// The most ranks whose collectives can use each other's buffers.
    const MAX_LENDING_RANKS: usize = 16;
    /// What 32 threads copy at a time.
    const PIECE_BYTES: usize = 4096;
    /// How many copies of each cell the plan kernel takes turns with.
    const CELL_COPIES: usize = 3;
    /// The same in plans with links.
    const LINKED_CELL_COPIES: usize = 2;
    /// The longest program: see [`Schedule::program`].
    const MAX_PROGRAM_WORDS: usize = 640;
    /// The longest table that fits in [`TransferArgs`].
    const INLINE_WORDS: usize = 128;
    /// The words that one upload carries.
    const UPLOAD_WORDS: usize = 480;

    /// The messages that a FIFO holds.
    const FIFO_SLOTS: usize = 8;
    /// In a FIFO's control: the count of messages posted.
    const FIFO_POSTED: usize = 0;
    /// The count of messages freed.
    const FIFO_FREED: usize = 128;
    /// The first slot's header.
    const FIFO_HEADERS: usize = 384;
    /// From one header to the next.
    const FIFO_HEADER_BYTES: usize = 64;
    /// What a long wait needs the proxy's counter to reach.
    const FIFO_AWAITED: usize = 896;
    /// Stands there instead if a message has come that belongs to another call.
    const FIFO_REFUSED: u64 = u64::MAX;
    /// The most of a send that travels in one message.
    const TRANSFER_SLOT_BYTES: usize = 128 << 10;
    /// Ends a chain of [`LinkedPlace`]s.
    const NO_PLACE: u16 = u16::MAX;
    /// Added to a reduction's number where an integer's sign changes the result.
    const SIGNED: u32 = 8;

    /// [`Status::fault`]: ranks made different calls.
    const FAULT_MISMATCH: u64 = 1;
    /// [`Status::fault`]: a message had another length than its receive.
    const FAULT_LENGTH: u64 = 2;
    /// [`Status::fault`]: a rank that was needed had left.
    const FAULT_DEPARTED: u64 = 3;

    /// The low bits of a place that is a cell. The rest is its address in lane 0, plus 4 if it is read.
    const PLACE_CELL: u64 = 0;
    /// The low bits of a place in the input. Its next bytes are the stage, chunk and rank.
    const PLACE_INPUT: u64 = 1;
    /// The same for the output.
    const PLACE_OUTPUT: u64 = 2;
    /// Only a [`LinkedPlace`] has this kind: the next tile of a message.
    const PLACE_LINK: u64 = 3;

    /// [`LinkedStep::op`]: copies. This and the next four are the plan's ops of the same names.
    const OP_COPY: u32 = 0;
    /// The whole reduction, where there is one node.
    const OP_REDUCE: u32 = 1;
    /// Folds a node's inputs into a partial result.
    const OP_PARTIAL: u32 = 2;
    /// Combines partial results into another.
    const OP_MERGE: u32 = 3;
    /// Combines two partial results into the whole.
    const OP_FINISH: u32 = 4;

    /// [`Queue::kind`]: sends to one peer.
    const QUEUE_SEND: u8 = 0;
    /// [`Queue::kind`]: receives from one peer.
    const QUEUE_RECEIVE: u8 = 1;
    /// [`Queue::kind`]: local copies.
    const QUEUE_COPY: u8 = 2;

    ---

    /// A peer's call. Each word is tagged with the call's number, above [`SIGNATURE_BITS`].
    struct Greeting {
        /// What it is.
        signature: [u64; 2],
        /// The input and output that it lends, as this rank addresses them, or zeros.
        buffers: [u64; 2],
    }

    /// Where one peer shows its calls.
    struct Mailbox {
        /// By the call's number, with room for two launches.
        greetings: [Greeting; 2 * MAX_LANES],
    }

    /// What one peer's block tells the block of the same number here.
    struct LaneFlags {
        /// The barriers that it has reached.
        round: u64,
        /// Its scalar for a pre-multiplied sum, by the parity of the call's first round.
        scalars: [u64; 2],
        /// The bytes that it has written to its ring here.
        sent: u64,
        /// The bytes that it has taken from our ring there.
        received: u64,
        /// On lane 0, the signals that it has sent.
        signals: u64,
        /// Fills the line.
        _padding: [u64; 10],
    }

    /// The start of a rank's scratch memory, which its peers write.
    struct ScratchHeader {
        /// By peer.
        mailboxes: [Mailbox; MAX_RANKS],
        /// By lane and peer.
        flags: [[LaneFlags; MAX_RANKS]; MAX_LANES],
    }

    /// One lane's position in the rings to and from one peer.
    struct Link {
        /// Bytes written.
        sent: u64,
        /// How many of them the peer was last seen to have taken.
        acknowledged: u64,
        /// Bytes read.
        received: u64,
    }

    /// How far a rank has come.
    struct Counters {
        /// The collectives begun.
        calls: u64,
        /// The slots of the [`PacketRing`] that they took.
        slots: u64,
    }

    /// A rank's private state. It is in device memory, since a replayed graph runs no host code.
    struct State {
        /// A copy for each block, so that none has to wait until the others have read it.
        counters: [Counters; MAX_LANES],
        /// Not 0 once the communicator has failed or ended.
        stopped: u64,
        /// Each rank's scratch memory, as this rank addresses it.
        scratch: [u64; MAX_RANKS],
        /// By lane: the barriers of the plan kernel that it has passed.
        barriers: [u64; MAX_LANES],
        /// By peer: the signals that this rank has sent it.
        signals_sent: [u64; MAX_RANKS],
        /// By peer: those of its signals that this rank has waited for.
        signals_awaited: [u64; MAX_RANKS],
        /// By lane and peer.
        links: [[Link; MAX_RANKS]; MAX_LANES],
    }

    /// A page of host memory, through which the host and a stalled kernel talk.
    struct Status {
        /// Set by the host: give up.
        abort: u64,
        /// Set by the host: the ranks that have left, one bit each.
        departed: u64,
        /// Why a kernel gave up by itself. It is written after the next four fields.
        fault: u64,
        /// The other rank: its seat in the team, or [`MAX_RANKS`] plus its rank in the communicator.
        fault_peer: u64,
        /// The number of the collective.
        fault_sequence: u64,
        /// Our greeting, or the length that we expected.
        ours: [u64; 2],
        /// Its greeting, or the length that it sent.
        theirs: [u64; 2],
        /// Changes when a long wait begins.
        stalls: u64,
        /// The collectives finished by then.
        stalled_sequence: u64,
        /// The signature of the one that waits, or zeros for sends and receives.
        stalled_call: [u64; 2],
        /// By peer: not 0 during a long wait for it.
        waiting: [u64; MAX_RANKS],
    }

    /// The start of every kernel's arguments.
    struct Team {
        /// The [`State`].
        state: u64,
        /// The [`Status`].
        status: u64,
        /// This rank's own scratch memory.
        scratch: u64,
        /// This rank.
        rank: u32,
        /// The ranks in the node.
        ranks: u32,
        /// The size of the grid. Asking the hardware would add hidden arguments on AMD.
        blocks: u32,
        /// The size of a block.
        threads: u32,
    }

    /// One collective call.
    struct CallArgs {
        /// Its encoded signature.
        signature: [u64; 2],
        /// This rank's input.
        input: u64,
        /// This rank's output.
        output: u64,
        /// Combined with the output, if there is one.
        bias: u64,
        /// A [`reduction_code`](crate::reduction_code).
        reduction: u32,
        /// Fills the word.
        _padding: u32,
    }

    /// One rank's part in a collective by packets. Sets of ranks have one bit each.
    struct Exchange {
        /// The call.
        call: CallArgs,
        /// Which peers get a chunk of the input.
        send_to: u64,
        /// Whose chunks go to the output, or whose results. Those peers get our result in turn.
        collect_from: u64,
        /// 1 if this rank reduces everyone's chunks.
        reduces: u32,
        /// From one sender's packets in a slot to the next's, or 0 if only a root sends.
        sender_stride: u32,
        /// From one chunk to the next.
        stride: u32,
        /// No chunk reaches past this offset.
        end: u32,
        /// From one peer's chunk of the input to the next's. 0 if all get the same.
        input_stride: u32,
        /// The same for the output.
        output_stride: u32,
        /// How many vectors of each chunk a block takes: a multiple of [`CREW`].
        vectors: u16,
        /// The first of the launch's blocks that serve it.
        first_block: u16,
        /// 2^31 over `vectors`, rounded up, since a GPU has no quick division.
        reciprocal: u32,
    }

    /// The slots in scratch memory that packets arrive in. Each block that is launched takes the next.
    struct PacketRing {
        /// Their offset.
        area: u32,
        /// There are `1 << shift`, enough for two launches.
        shift: u32,
    }

    /// The arguments of a packet kernel.
    struct PacketArgs {
        /// Who runs it.
        team: Team,
        /// Where its packets go.
        ring: PacketRing,
        /// What it does.
        exchange: Exchange,
    }

    /// The arguments of a packet kernel for several calls. Peers cannot tell it from one for each.
    struct FusedArgs {
        /// Who runs it.
        team: Team,
        /// Where its packets go.
        ring: PacketRing,
        /// By block: the exchange that it serves.
        owners: [u8; MAX_LANES],
        /// The calls, in order.
        exchanges: [Exchange; MAX_FUSED_CALLS],
    }

    /// A step of a program.
    struct Step {
        /// The index of its first source among the places. Its targets follow its sources.
        first_place: u16,
        /// How many sources it has.
        sources: u8,
        /// How many targets it has.
        targets: u8,
        /// Its stage.
        stage: u8,
        /// The chunk whose length it has.
        chunk: u8,
        /// 0 for a copy. A reduction is listed 1, 2 or 4 times, for up to 2, 4 or more sources,
        /// so that a crew can load all of its part of a piece at once.
        parts: u8,
        /// Which part of each piece it reduces.
        part: u8,
    }

    /// A plan at one size.
    struct Schedule {
        /// A plan as words: the steps, the places, each stage's first step, and the steps' count.
        program: u64,
        /// From one chunk to the next.
        stride: u64,
        /// No chunk reaches past this offset.
        end: u64,
        /// How many steps it has.
        steps: u32,
        /// How many places it has.
        places: u32,
        /// How many stages it has.
        stages: u32,
        /// How many tiles of a chunk each lane takes.
        tiles: u32,
        /// The length of a tile.
        tile_bytes: u32,
        /// The room for one copy of one lane's cells.
        slot_bytes: u32,
    }

    /// The arguments of a plan kernel.
    struct PlanArgs {
        /// Who runs it.
        team: Team,
        /// What it does.
        call: CallArgs,
        /// The bits of this rank's scalar, unless it has an address.
        scalar: u64,
        /// Where this rank's scalar is.
        scalar_address: u64,
        /// The way through scratch memory.
        staged: Schedule,
        /// The way that is taken if all ranks lend their buffers. Zeros if this one does not.
        direct: Schedule,
        /// The way that is taken instead if some rank's output must not be written by its peers.
        reading: Schedule,
        /// [`READ_ONLY`] if this is such a rank, or else 0.
        read_only: u64,
        /// By rank: where it finds our input and output.
        lent: [[u64; 2]; MAX_LENDING_RANKS],
    }

    /// The arguments of the kernel for signals.
    struct SignalArgs {
        /// Who runs it.
        team: Team,
        /// By peer: how many to send.
        sent: [u64; MAX_RANKS],
        /// By peer: how many to wait for.
        awaited: [u64; MAX_RANKS],
    }

    /// Messages that go one after another.
    struct Queue {
        /// The index of the first.
        first: u16,
        /// How many there are.
        count: u16,
        /// What they are.
        kind: u8,
        /// The rank at the other end.
        peer: u8,
        /// Fills the word.
        _padding: u16,
    }

    /// A send, a receive or a local copy.
    struct Message {
        /// The source. For a receive, not 0 if the send of the same number reads its target.
        from: u64,
        /// The target. For a send, where the peer finds the source if that is lent.
        to: u64,
        /// The length.
        bytes: u64,
        /// The most that one lane carries. It depends on the length alone.
        share: u64,
    }

    /// The arguments of the transfer kernel.
    struct TransferArgs {
        /// Who runs it.
        team: Team,
        /// The queues and then the messages, unless they are in `words`.
        table: u64,
        /// How many queues there are.
        queues: u32,
        /// The lanes that a message may be spread over, which may be more than this launch has.
        lanes: u32,
        /// The offset of the rings in scratch memory.
        area: u32,
        /// The size of one ring, a power of two.
        ring_bytes: u32,
        /// The length of `words`.
        inline_words: u64,
        /// A short table.
        words: [u64; INLINE_WORDS],
    }

    /// The arguments of the upload kernel.
    struct UploadArgs {
        /// Where the words go.
        table: u64,
        /// The words.
        words: [u64; UPLOAD_WORDS],
    }

    /// One end of a FIFO, in one lane.
    struct Door {
        /// The FIFO's counters and headers.
        control: u64,
        /// Its payloads.
        data: u64,
        /// From one payload to the next.
        slot_bytes: u32,
        /// The rank of the communicator that it leads to.
        peer: u32,
        /// In a program: the last place of the page that names it, or [`NO_PLACE`].
        last_place: u16,
        /// Whether this end posts.
        sends: u8,
        /// Whether it carries a greeting, or the first share of every send.
        leads: u8,
        /// Fills the word.
        _padding: u32,
    }

    /// A step of a plan with links.
    struct LinkedStep {
        /// Its stage.
        stage: u32,
        /// The chunk whose length it has.
        chunk: u32,
        /// What it computes.
        op: u16,
        /// Which of its places is the output, and so gets the bias. 0 if none is.
        output: u16,
        /// The index of its first source among the page's places. Its targets follow its sources.
        first_place: u16,
        /// How many sources it has.
        sources: u8,
        /// How many targets it has.
        targets: u8,
    }

    /// Where such a step reads or writes.
    struct LinkedPlace {
        /// The chunk, the cell or the door.
        index: u32,
        /// Whose it is.
        step: u16,
        /// The place before it with the same door, or [`NO_PLACE`].
        previous: u16,
        /// What it is in.
        kind: u8,
        /// The seat in the team that has the cell.
        seat: u8,
        /// The seat whose input it holds, if it is folded.
        origin: u8,
        /// Whether it is read.
        is_source: u8,
        /// Whether its tile is of the wire type.
        is_wire: u32,
    }

    /// The steps of a plan with links that can share a round.
    struct Page {
        /// Its [`LinkedStep`]s.
        steps: u64,
        /// Its [`LinkedPlace`]s.
        places: u64,
        /// Its [`Door`]s, lane after lane.
        doors: u64,
        /// How many steps it has.
        step_count: u16,
        /// How many places it has.
        place_count: u16,
        /// How many doors a lane has.
        door_count: u32,
    }

    /// The arguments of the kernel for plans with links.
    struct LinkedArgs {
        /// Who runs it.
        team: Team,
        /// What it does.
        call: CallArgs,
        /// The bits of this rank's scalar, unless it has an address.
        scalar: u64,
        /// Where this rank's scalar is.
        scalar_address: u64,
        /// The program's [`Page`]s.
        pages: u64,
        /// From one chunk to the next.
        stride: u64,
        /// No chunk reaches past this offset.
        end: u64,
        /// How many pages there are.
        interval: u32,
        /// How many rounds the call takes.
        rounds: u32,
        /// The round that sends the greetings.
        greeting_round: u32,
        /// The length of a tile of elements.
        tile_bytes: u32,
        /// The offset of the cells in scratch memory.
        cells: u32,
        /// From one cell to the next.
        cell_bytes: u32,
        /// The room for one copy of one lane's cells.
        slot_bytes: u32,
        /// The size of the communicator.
        ranks: u32,
        /// The [`reduction_code`](crate::reduction_code) of each op, in four bits.
        reductions: u32,
        /// The elements' `DataType`.
        datatype: u8,
        /// That of partial results.
        wire: u8,
        /// 1 if those are twice as long, or else 0.
        widening: u8,
        /// The length of an element.
        element_bytes: u8,
    }

    /// The sends to a rank of another team on one lane, or the receives from it. The two are a strand.
    struct Way {
        /// Zeros if it has no parcels.
        door: Door,
        /// The bytes of the next parcel that have moved.
        moved: u64,
        /// The index of the next parcel.
        next: u32,
        /// The index after its last.
        end: u32,
        /// The polls of its present wait.
        polls: u32,
        /// Fills the word.
        _padding: u32,
    }

    /// One lane's share of a send or a receive.
    struct Parcel {
        /// Where it starts.
        address: u64,
        /// Its length.
        bytes: u64,
        /// The length of all shares together.
        whole_bytes: u64,
        /// For a receive in place, the index after that of its send. Otherwise 0.
        after: u64,
    }

    /// The arguments of the transfer kernel, for a group that reaches other teams.
    struct LinkedTransferArgs {
        /// The part within the team, and the table.
        near: TransferArgs,
        /// The blocks that serve that part.
        near_blocks: u32,
        /// How many strands there are.
        strands: u32,
        /// Where the table goes on with their [`Way`]s, senders first, and then the [`Parcel`]s.
        first_word: u64,
    }
}
