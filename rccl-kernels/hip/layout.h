// The twin of src/layout.rs, which says what each field means. A test holds the two together.
#pragma once
#include "primitives.h"

constexpr u32 MAX_RANKS = 64;
constexpr u32 MAX_LANES = 64;
constexpr u32 MAX_WAVE = 64;
constexpr u32 PACKET_THREADS = 1024;
constexpr u32 BULK_THREADS = 512;
constexpr u32 LINE_BYTES = 128;
constexpr u32 SIGNATURE_BITS = 48;
constexpr u64 READ_ONLY = 1ull << 47;
constexpr u32 PACKETS_PER_SLOT = 4096;
constexpr u32 MAX_FUSED_CALLS = 32;
constexpr u32 MAX_LENDING_RANKS = 16;
constexpr u32 PIECE_BYTES = 4096;
constexpr u32 REDUCE_PARTS = 4;
constexpr u32 MAX_PROGRAM_WORDS = 640;
constexpr u32 MIN_SHARE_BYTES = 4096;
constexpr u32 INLINE_WORDS = 128;
constexpr u32 UPLOAD_WORDS = 480;

enum Reduction : u32 { SUM, PRODUCT, MAX, MIN, AVERAGE, PRE_MUL_SUM };
enum FaultKind : u64 { FAULT_NONE, FAULT_MISMATCH, FAULT_LENGTH, FAULT_DEPARTED };
enum PlaceKind : u64 { PLACE_CELL, PLACE_INPUT, PLACE_OUTPUT };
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
  u64 reduce_from;
  u64 collect_from;
  u32 stride;
  u32 end;
  u32 input_stride;
  u32 output_stride;
  u32 shift;
  u32 first_block;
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
  u8 reduces;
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

// The address of a field of the structure at `base`.
#define FIELD(Type, base, field) ((base) + __builtin_offsetof(Type, field))
