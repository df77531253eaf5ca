//! libstdc++'s `std::unordered_map<std::string, std::string>`.
//!
//! The mangled name of `ncclCommDump` fixes this layout. Writing it here spares the build a C++
//! compiler, and the library a dependency on the C++ runtime.

use std::ffi::{CStr, c_void};
use std::{mem, ptr, slice};

use rccl::Result;

use crate::boundary::misuse;

/// All nodes are in one list. A bucket points at the link before its first node.
#[repr(C)]
pub(super) struct UnorderedMap {
    buckets: *mut *mut Link,
    bucket_count: usize,
    first: Link,
    len: usize,
    rehash_policy: [usize; 2],
    single_bucket: *mut Link,
}

type Link = *mut Node;

#[repr(C)]
struct Node {
    next: Link,
    key: Text,
    value: Text,
    hash: usize,
}

/// `std::string`. Short text lies in `inline`, where longer text has its capacity.
#[repr(C)]
struct Text {
    data: *mut u8,
    len: usize,
    inline: [usize; 2],
}

/// What the caller's C++ runtime has to do for us.
struct Runtime {
    new: unsafe extern "C" fn(usize) -> *mut Node,
    hash_bytes: unsafe extern "C" fn(*const u8, usize, usize) -> usize,
    assign: unsafe extern "C" fn(*mut Text, *const u8, usize) -> *mut Text,
}

impl Runtime {
    fn find() -> Result<Self> {
        const ASSIGN: &CStr = c"_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE6assignEPKcm";
        // SAFETY: the library is only looked up, and each name is mangled from its field's type.
        unsafe {
            let loaded =
                libc::dlopen(c"libstdc++.so.6".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            // The global scope goes first, since a program may replace `operator new`.
            let find = |name: &CStr| {
                let found =
                    [libc::RTLD_DEFAULT, loaded].map(|scope| libc::dlsym(scope, name.as_ptr()));
                let found = found.into_iter().find(|symbol| !symbol.is_null());
                found.ok_or_else(|| misuse!("the program has not loaded libstdc++.so.6"))
            };
            let symbols = [find(c"_Znwm")?, find(c"_ZSt11_Hash_bytesPKvmm")?, find(ASSIGN)?];
            let [new, hash_bytes, assign]: [*mut c_void; 3] = symbols;
            #[allow(clippy::missing_transmute_annotations)]
            Ok(Self {
                new: mem::transmute(new),
                hash_bytes: mem::transmute(hash_bytes),
                assign: mem::transmute(assign),
            })
        }
    }
}

impl UnorderedMap {
    /// `map[key] = value` for each entry.
    pub(super) fn assign<'a>(
        &mut self,
        entries: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> Result<()> {
        let runtime = Runtime::find()?;
        for (key, value) in entries {
            // SAFETY: only C++ makes a map, so this one is well formed, and `entry` keeps it so.
            unsafe {
                let node = Self::entry(self, key, &runtime);
                (runtime.assign)(&raw mut (*node).value, value.as_ptr(), value.len());
            }
        }
        Ok(())
    }

    /// Finds or adds the node. The table grows at the next insertion that C++ makes.
    unsafe fn entry(map: *mut Self, key: &str, runtime: &Runtime) -> *mut Node {
        const SEED: usize = 0xc70f_6907;
        // SAFETY: the caller has a well-formed map, and the new node is filled before it is linked.
        unsafe {
            let mut node = (*map).first;
            while !node.is_null() {
                if slice::from_raw_parts((*node).key.data, (*node).key.len) == key.as_bytes() {
                    return node;
                }
                node = (*node).next;
            }
            let node = (runtime.new)(size_of::<Node>());
            ptr::write_bytes(node, 0, 1);
            for text in [&raw mut (*node).key, &raw mut (*node).value] {
                (*text).data = (&raw mut (*text).inline).cast();
            }
            (runtime.assign)(&raw mut (*node).key, key.as_ptr(), key.len());
            (*node).hash = (runtime.hash_bytes)(key.as_ptr(), key.len(), SEED);

            let Self { buckets, bucket_count, .. } = *map;
            let bucket_of = |node: *mut Node| buckets.add((*node).hash % bucket_count);
            if (*bucket_of(node)).is_null() {
                if !(*map).first.is_null() {
                    *bucket_of((*map).first) = &raw mut (*node).next;
                }
                *bucket_of(node) = &raw mut (*map).first;
            }
            (*node).next = (*bucket_of(node)).replace(node);
            (*map).len += 1;
            node
        }
    }
}
