// The twin of src/layout.rs, which says what each field means. A test holds the two together.
#pragma once
#include "primitives.h"

constexpr u32 MAX_RANKS = 64;
constexpr u32 MAX_LANES = 64;
constexpr u32 MAX_WAVE = 64;
constexpr u32 PACKET_THREADS = 1024;
constexpr u32 BULK_THREADS = 512;
constexpr u32 CREW = 32;
constexpr u32 LINE_BYTES = 128;
constexpr u32 SIGNATURE_BITS = 48;
constexpr u64 READ_ONLY = 1ull << 47;
constexpr u32 PACKETS_PER_SLOT = 4096;
constexpr u32 MAX_OPERANDS = 2816;
constexpr u32 MAX_FUSED_CALLS = 32;
constexpr u32 MAX_LENDING_RANKS = 16;
constexpr u32 PIECE_BYTES = 4096;
constexpr u32 CELL_COPIES = 3;
constexpr u32 LINKED_CELL_COPIES = 2;
constexpr u32 MAX_PROGRAM_WORDS = 640;
constexpr u32 INLINE_WORDS = 128;
constexpr u32 UPLOAD_WORDS = 480;

constexpr u32 FIFO_SLOTS = 8;
constexpr u32 FIFO_POSTED = 0;
constexpr u32 FIFO_FREED = 128;
constexpr u32 FIFO_HEADERS = 384;
constexpr u32 FIFO_HEADER_BYTES = 64;
constexpr u32 FIFO_AWAITED = 896;
constexpr u64 FIFO_REFUSED = ~0ull;
constexpr u32 TRANSFER_SLOT_BYTES = 131072;
constexpr u32 NO_PLACE = 65535;
constexpr u32 SIGNED = 8;

enum Reduction : u32 { SUM, PRODUCT, MAX, MIN, AVERAGE, PRE_MUL_SUM };
enum FaultKind : u64 { FAULT_NONE, FAULT_MISMATCH, FAULT_LENGTH, FAULT_DEPARTED };
enum PlaceKind : u64 { PLACE_CELL, PLACE_INPUT, PLACE_OUTPUT, PLACE_LINK };
enum Op : u32 { OP_COPY, OP_REDUCE, OP_PARTIAL, OP_MERGE, OP_FINISH };
enum QueueKind : u8 { QUEUE_SEND, QUEUE_RECEIVE, QUEUE_COPY };

struct Greeting {
  u64 signature[2];
  u64 buffers[2];
};

struct Mailbox {
  Greeting greetings[2 * MAX_LANES];
};

struct LaneFlags {
  u64 round;
  u64 scalars[2];
  u64 sent;
  u64 received;
  u64 signals;
  u64 _padding[10];
};

struct ScratchHeader {
  Mailbox mailboxes[MAX_RANKS];
  LaneFlags flags[MAX_LANES][MAX_RANKS];
};

struct Link {
  u64 sent;
  u64 acknowledged;
  u64 received;
};

struct Counters {
  u64 calls;
  u64 slots;
};

struct State {
  Counters counters[MAX_LANES];
  u64 stopped;
  u64 scratch[MAX_RANKS];
  u64 barriers[MAX_LANES];
  u64 signals_sent[MAX_RANKS];
  u64 signals_awaited[MAX_RANKS];
  Link links[MAX_LANES][MAX_RANKS];
};

struct Status {
  u64 abort;
  u64 departed;
  u64 fault;
  u64 fault_peer;
  u64 fault_sequence;
  u64 ours[2];
  u64 theirs[2];
  u64 stalls;
  u64 stalled_sequence;
  u64 stalled_call[2];
  u64 waiting[MAX_RANKS];
};

struct Team {
  u64 state;
  u64 status;
  u64 scratch;
  u32 rank;
  u32 ranks;
  u32 blocks;
  u32 threads;
};

struct CallArgs {
  u64 signature[2];
  u64 input;
  u64 output;
  u64 bias;
  u32 reduction;
  u32 _padding;
};

struct Exchange {
  CallArgs call;
  u64 send_to;
  u64 collect_from;
  u32 reduces;
  u32 sender_stride;
  u32 stride;
  u32 end;
  u32 input_stride;
  u32 output_stride;
  u16 vectors;
  u16 first_block;
  u32 reciprocal;
};

struct PacketRing {
  u32 area;
  u32 shift;
};

struct PacketArgs {
  Team team;
  PacketRing ring;
  Exchange exchange;
};

struct FusedArgs {
  Team team;
  PacketRing ring;
  u8 owners[MAX_LANES];
  Exchange exchanges[MAX_FUSED_CALLS];
};

struct Step {
  u16 first_place;
  u8 sources;
  u8 targets;
  u8 stage;
  u8 chunk;
  u8 parts;
  u8 part;
};

struct Schedule {
  u64 program;
  u64 stride;
  u64 end;
  u32 steps;
  u32 places;
  u32 stages;
  u32 tiles;
  u32 tile_bytes;
  u32 slot_bytes;
};

struct PlanArgs {
  Team team;
  CallArgs call;
  u64 scalar;
  u64 scalar_address;
  Schedule staged;
  Schedule direct;
  Schedule reading;
  u64 read_only;
  u64 lent[MAX_LENDING_RANKS][2];
};

struct SignalArgs {
  Team team;
  u64 sent[MAX_RANKS];
  u64 awaited[MAX_RANKS];
};

struct Queue {
  u16 first;
  u16 count;
  u8 kind;
  u8 peer;
  u16 _padding;
};

struct Message {
  u64 from;
  u64 to;
  u64 bytes;
  u64 share;
};

struct TransferArgs {
  Team team;
  u64 table;
  u32 queues;
  u32 lanes;
  u32 area;
  u32 ring_bytes;
  u64 inline_words;
  u64 words[INLINE_WORDS];
};

struct UploadArgs {
  u64 table;
  u64 words[UPLOAD_WORDS];
};

struct Door {
  u64 control;
  u64 data;
  u32 slot_bytes;
  u32 peer;
  u16 last_place;
  u8 sends;
  u8 leads;
  u32 _padding;
};

struct LinkedStep {
  u32 stage;
  u32 chunk;
  u16 op;
  u16 output;
  u16 first_place;
  u8 sources;
  u8 targets;
};

struct LinkedPlace {
  u32 index;
  u16 step;
  u16 previous;
  u8 kind;
  u8 seat;
  u8 origin;
  u8 is_source;
  u32 is_wire;
};

struct Page {
  u64 steps;
  u64 places;
  u64 doors;
  u16 step_count;
  u16 place_count;
  u32 door_count;
};

struct LinkedArgs {
  Team team;
  CallArgs call;
  u64 scalar;
  u64 scalar_address;
  u64 pages;
  u64 stride;
  u64 end;
  u32 interval;
  u32 rounds;
  u32 greeting_round;
  u32 tile_bytes;
  u32 cells;
  u32 cell_bytes;
  u32 slot_bytes;
  u32 ranks;
  u32 reductions;
  u8 datatype;
  u8 wire;
  u8 widening;
  u8 element_bytes;
};

struct Way {
  Door door;
  u64 moved;
  u32 next;
  u32 end;
  u32 polls;
  u32 _padding;
};

struct Parcel {
  u64 address;
  u64 bytes;
  u64 whole_bytes;
  u64 after;
};

struct LinkedTransferArgs {
  TransferArgs near;
  u32 near_blocks;
  u32 strands;
  u64 first_word;
};

// The address of a field of the structure at `base`.
#define FIELD(Type, base, field) ((base) + __builtin_offsetof(Type, field))
