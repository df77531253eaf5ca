//! Reduction operators, built in and made by the caller.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rccl::raw::{Call, Reduction, Scalar};
use rccl::{DataType, Result};

use crate::boundary::{enter, invalid, ncclResult_t};
use crate::convert::{array, data_type, enumerator, ncclDataType_t, present};
use crate::handle::ncclComm_t;

pub(crate) type ncclRedOp_t = c_int;
type ncclScalarResidence_t = c_int;

const BUILT_IN: ncclRedOp_t = 5;

/// The operators that have been made for one communicator.
#[derive(Default)]
pub(crate) struct Operators(Mutex<BTreeMap<ncclRedOp_t, (DataType, Scalar)>>);

impl Operators {
    /// Makes `call`, whose elements are of `datatype`, reduce by `op`.
    #[inline]
    pub(crate) fn apply(&self, op: ncclRedOp_t, call: Call, datatype: DataType) -> Result<Call> {
        if (0..BUILT_IN).contains(&op) {
            return Ok(call.reduction(Reduction::ALL[op as usize]));
        }
        match *self.lock().get(&op).ok_or_else(|| unknown(op))? {
            (own, scalar) if own == datatype => Ok(call.scaled(scalar)),
            (own, _) => Err(invalid!("op was created for {own}, but datatype is {datatype}")),
        }
    }

    fn insert(&self, datatype: DataType, scalar: Scalar) -> ncclRedOp_t {
        // One count for the process, so that another communicator's operator is not taken for ours.
        static MADE: AtomicU32 = AtomicU32::new(0);
        let next = || BUILT_IN + (MADE.fetch_add(1, Ordering::Relaxed) % (1 << 30)) as ncclRedOp_t;
        let mut made = self.lock();
        let op = std::iter::repeat_with(next).find(|op| !made.contains_key(op)).expect("endless");
        made.insert(op, (datatype, scalar));
        op
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<ncclRedOp_t, (DataType, Scalar)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn unknown(op: ncclRedOp_t) -> rccl::Error {
    invalid!("op is {op}, which was not created for this communicator, or has been destroyed")
}

/// Makes an operator that sums each rank's input times that rank's scalar. A scalar on the host is
/// read now, and one on the device whenever a call runs.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclRedOpCreatePreMulSum(
    op: Option<&mut ncclRedOp_t>,
    scalar: *mut c_void,
    datatype: ncclDataType_t,
    residence: ncclScalarResidence_t,
    comm: ncclComm_t,
) -> ncclResult_t {
    enter("ncclRedOpCreatePreMulSum", || {
        let (place, datatype) = (present("op", op)?, data_type(datatype)?);
        let scalar = if enumerator("residence", residence, &[false, true])? {
            // SAFETY: it is one element in the host's memory.
            let element = unsafe { array("scalar", scalar.cast::<u8>(), datatype.size()) }?;
            Scalar::Value(element.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte)))
        } else {
            Scalar::At(present("scalar", std::ptr::NonNull::new(scalar))?.addr().get())
        };
        comm.with(|comm| Ok(comm.operators.insert(datatype, scalar))).map(|op| *place = op)
    })
}

/// Frees an operator. Calls that have used it are not affected.
#[unsafe(no_mangle)]
extern "C" fn ncclRedOpDestroy(op: ncclRedOp_t, comm: ncclComm_t) -> ncclResult_t {
    enter("ncclRedOpDestroy", || {
        comm.with(|comm| comm.operators.lock().remove(&op).map(drop).ok_or_else(|| unknown(op)))
    })
}
