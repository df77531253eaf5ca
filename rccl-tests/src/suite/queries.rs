//! Versioned structures, estimates, properties and parameters.

use std::ffi::{CStr, CString};
use std::ptr::{null, null_mut};
use std::slice;

use super::misuse::{ARGUMENT, USAGE, refused};
use super::{KIB, MIB, expect_failure, sum, sum_works};
use crate::case::{Call, Case, Staged};
use crate::harness::{Rank, Test, test};
use crate::reference::{Image, Type};
use crate::system::abi::*;
use crate::system::process::set;
use crate::system::{Comm, Handle, Place};

pub(super) fn tests() -> Vec<Test> {
    vec![
        test!(every_version_of_the_configuration_is_read_as_far_as_it_goes).ranks([1]),
        test!(the_config_forms_are_the_plain_calls).ranks([3]),
        test!(a_simulated_group_is_estimated_and_not_run).ranks([2]),
        test!(properties_fill_the_callers_version).ranks([2]),
        test!(parameters_show_the_settings).ranks([1]),
    ]
}

/// An `ncclConfig_t` whose pointers are NULL.
fn configuration(size: usize, version: u32) -> Versioned {
    let pointers = [32, 48].into_iter().filter(|&offset| offset < size);
    pointers.fold(Versioned::new(size, version), |config, offset| config.with(offset, 0_usize))
}

fn every_version_of_the_configuration_is_read_as_far_as_it_goes(rank: &Rank) {
    rank.device().make_current();
    let init = |config: Versioned| {
        let (place, config) = (Place::default(), (&raw const config).cast());
        // SAFETY: the structure is as long as it says.
        let code = unsafe { ncclCommInitRankConfig(place.raw(), 1, UniqueId::new(), 0, config) };
        place.get().ok_or(code)
    };
    let works = |config| sum_works(rank, &init(config).expect("an init").adopt(0, 1));
    // Each version, its size, and its padding, which a later version has a field in.
    for (version, size, padding) in [
        (21400, 24, Some(20)),
        (21700, 40, None),
        (21800, 48, Some(44)),
        (22500, 48, None),
        (22707, 72, None),
        (22809, 80, None),
        (22907, 88, None),
        (23004, 96, Some(92)),
        (23007, 96, None),
        (23102, 112, None),
        (23203, 120, Some(116)),
        (29900, 160, Some(156)),
    ] {
        let config = configuration(size, version);
        works(padding.map_or(config, |offset| config.with(offset, -7)));
    }
    expect_failure(init(configuration(40, 21700).with(20, -7)).map(drop), &["cgaClusterSize"]);
    expect_failure(init(configuration(96, 23007).with(92, -7)).map(drop), &["graphStreamOrdering"]);

    let name = c"gradients".as_ptr() as usize;
    let named = init(configuration(72, 22707).with(48, name)).expect("an init").adopt(0, 1);
    refused!(USAGE, "gradients", named.handle().resume());
}

fn the_config_forms_are_the_plain_calls(rank: &Rank) {
    use Call::*;
    let world = rank.world();
    let pointers = [16, 40, 56, 64].into_iter();
    let config = pointers.fold(Versioned::new(72, 23203), |all, at| all.with(at, 0_usize));
    for call in [AllReduce, Reduce, ReduceScatter, Broadcast, AllGather, Gather, Scatter, AlltoAll]
    {
        let staged = Staged::new(rank, &world, Case { root: 2, ..Case::new(call, Type::I32, 999) });
        refused!(ARGUMENT, "magic", staged.try_issue_with(&config.with(8, 0), rank.stream()));
        refused!(ARGUMENT, "maxCTAs", staged.try_issue_with(&config.with(28, 0), rank.stream()));
        let issued = staged.try_issue_with(&config.with(28, 2), rank.stream());
        staged.conclude(issued, rank.stream()).expect("a Config form");
    }
}

/// Only rank 0 simulates, so a call that still counted would put the ranks out of step.
fn a_simulated_group_is_estimated_and_not_run(rank: &Rank) {
    let world = rank.world();
    if rank.index == 0 {
        let estimate = |count| {
            let comm = Comm::unchecked(world.handle(), 0, 2);
            let mut info = Versioned::new(24, 22809).with(8, 0x7468_5283).with(16, -1.0_f32);
            let mut staged = Staged::new(rank, &comm, sum(count));
            // SAFETY: the structure is as long as it says.
            unsafe {
                ncclGroupStart().expect("ncclGroupStart");
                staged.issue(rank.stream());
                ncclGroupSimulateEnd(&mut info).expect("ncclGroupSimulateEnd");
            }
            rank.stream().wait();
            staged.buffer("output").expect(&Image::poison(Type::F32, count), "a simulated call");
            drop(staged);
            comm.release();
            info.get::<f32>(16)
        };
        let times = [1, 100 * KIB, 4 * MIB].map(estimate);
        assert!(times[0] > 0.0 && times.is_sorted_by(|a, b| a < b), "the estimates are {times:?}");
        // SAFETY: as above.
        unsafe {
            ncclGroupStart().expect("ncclGroupStart");
            refused!(ARGUMENT, "magic", ncclGroupSimulateEnd(&mut Versioned::new(24, 22809)));
        }
    }
    sum_works(rank, &world);
}

fn properties_fill_the_callers_version(rank: &Rank) {
    let comms = [rank.world(), rank.world()];
    let query = |handle: Handle, mut properties| {
        // SAFETY: the structure is as long as it says.
        unsafe { ncclCommQueryProperties(handle.raw(), &mut properties) }.ok().map(|()| properties)
    };
    let blank = Versioned::new(56, 23007);
    let old = query(comms[0].handle(), blank).expect("ncclCommQueryProperties");
    let wanted = [rank.index as i32, 2, rank.device().ordinal];
    assert_eq!([16, 20, 24].map(|offset| old.get::<i32>(offset)), wanted);
    assert_eq!(old.get::<u8>(32), 0, "deviceApiSupport");
    assert_eq!(old.0[56..], blank.0[56..], "the bytes past the caller's structure");
    assert_eq!(query(comms[0].handle(), blank.with(8, 0)), Err(USAGE));

    let hashes = comms.each_ref().map(|comm| {
        query(comm.handle(), Versioned::new(64, 23203)).expect("a query").get::<[u8; 8]>(56)
    });
    assert_ne!(hashes[0], hashes[1], "two communicators' hashes");
    let all = rank.exchange(hashes.as_flattened());
    assert_eq!(all[0], all[1], "two ranks' hashes");
}

fn parameters_show_the_settings(_: &Rank) {
    let _limit = set("NCCL_MAX_CTAS", "0x100");
    let (mut handle, mut text, mut length) = (null_mut(), null(), 0);
    let (mut small, mut large, mut bytes, mut keys) = (0, 0, [0xff; 8], null());
    // SAFETY: outputs are valid, and each text is read before the next call.
    unsafe {
        refused!(ARGUMENT, "key", ncclParamBind(&mut handle, c"NCCL_NO_SUCH".as_ptr()));
        refused!(ARGUMENT, "handle", ncclParamGetU64(null_mut(), &mut large));
        ncclParamBind(&mut handle, c"NCCL_MAX_CTAS".as_ptr()).expect("ncclParamBind");
        ncclParamGetU64(handle, &mut large).expect("ncclParamGetU64");
        assert_eq!(large, 256);
        refused!(ARGUMENT, "i8", ncclParamGetI8(handle, &mut small));
        ncclParamGetStr(handle, &mut text).expect("ncclParamGetStr");
        assert_eq!(CStr::from_ptr(text), c"0x100");
        refused!(ARGUMENT, "maxLen", ncclParamGet(handle, bytes.as_mut_ptr(), 5, &mut length));
        ncclParamGet(handle, bytes.as_mut_ptr(), 8, &mut length).expect("ncclParamGet");
        assert_eq!((&bytes, length), (b"0x100\0\xff\xff", 6));

        ncclParamGetAllParameterKeys(&mut keys, &mut length).expect("the keys");
        let keys = slice::from_raw_parts(keys, length as usize).iter();
        let values = Vec::from_iter(keys.map(|&key| {
            ncclParamGetParameter(key, &mut text, &mut length).expect("ncclParamGetParameter");
            [key, text].map(|text| CString::from(CStr::from_ptr(text)))
        }));
        assert!(values.contains(&[c"RCCL_HEARTBEAT_LIMIT".into(), c"600".into()]), "{values:?}");
    }
}
