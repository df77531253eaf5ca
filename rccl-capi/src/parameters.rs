//! The settings, by name. Values are read when they are asked for.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr;
use std::sync::LazyLock;

use rccl::Result;
use rccl::settings::{self, Setting};

use crate::boundary::{enter, invalid, ncclResult_t};
use crate::convert::{present, string};

/// The address of a row of the settings' table.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub(crate) struct ncclParamHandle_t(*const c_void);

impl ncclParamHandle_t {
    fn setting(self) -> Result<&'static Setting> {
        let setting = settings::table().iter().find(|&row| ptr::addr_eq(row, self.0));
        setting.ok_or_else(|| invalid!("handle is not from ncclParamBind"))
    }

    fn get_integer<T: TryFrom<i128>>(self, name: &str, out: Option<&mut T>) -> ncclResult_t {
        enter(name, || {
            let (setting, place) = (self.setting()?, present("out", out)?);
            let text = value(setting);
            let number = settings::integer(&text).and_then(|number: i128| number.try_into().ok());
            let wanted = std::any::type_name::<T>();
            *place = number
                .ok_or_else(|| invalid!("{} is {text:?}, which is no {wanted}", setting.name))?;
            Ok(())
        })
    }
}

/// # Safety
/// `key` is NULL or a C string.
unsafe fn find(key: *const c_char) -> Result<&'static Setting> {
    // SAFETY: the caller's contract.
    let key = present("key", unsafe { string(key) })?;
    let setting = settings::table().iter().find(|setting| setting.name == key);
    setting.ok_or_else(|| invalid!("key is {key:?}, which is no setting; `rccl env` lists them"))
}

/// What it is set to, else its default, else nothing.
fn value(setting: &Setting) -> String {
    let variable = settings::list().into_iter().find(|variable| variable.name == setting.name);
    let set = variable.and_then(|variable| variable.value);
    set.unwrap_or_else(|| setting.default.unwrap_or_default().to_owned())
}

/// A copy that is valid until this thread's next.
fn lend(text: &str) -> *const c_char {
    thread_local!(static LENT: RefCell<CString> = RefCell::default());
    LENT.set(CString::new(text).unwrap_or_default());
    LENT.with_borrow(|lent| lent.as_ptr())
}

/// Finds a setting by its variable's name. The handle needs no freeing.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclParamBind(
    out: Option<&mut ncclParamHandle_t>,
    key: *const c_char,
) -> ncclResult_t {
    enter("ncclParamBind", || {
        let place = present("out", out)?;
        // SAFETY: the header's contract.
        unsafe { find(key) }.map(|setting| place.0 = ptr::from_ref(setting).cast())
    })
}

/// A setting's value, or else its default. The text is valid until this thread next asks for one.
#[unsafe(no_mangle)]
extern "C" fn ncclParamGetStr(
    h: ncclParamHandle_t,
    out: Option<&mut *const c_char>,
) -> ncclResult_t {
    enter("ncclParamGetStr", || {
        let (setting, place) = (h.setting()?, present("out", out)?);
        *place = lend(&value(setting));
        Ok(())
    })
}

/// As ncclParamGetStr, by name and with the text's length.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclParamGetParameter(
    key: *const c_char,
    value: Option<&mut *const c_char>,
    valueLen: Option<&mut c_int>,
) -> ncclResult_t {
    enter("ncclParamGetParameter", || {
        let (place, length) = (present("value", value)?, present("valueLen", valueLen)?);
        // SAFETY: the header's contract.
        let text = self::value(unsafe { find(key) }?);
        (*place, *length) = (lend(&text), text.len() as c_int);
        Ok(())
    })
}

/// Copies a setting's text and its terminator, and stores their length.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclParamGet(
    h: ncclParamHandle_t,
    out: *mut c_void,
    maxLen: c_int,
    len: Option<&mut c_int>,
) -> ncclResult_t {
    enter("ncclParamGet", || {
        let (text, length) = (value(h.setting()?) + "\0", present("len", len)?);
        let out = present("out", ptr::NonNull::new(out.cast::<u8>()))?;
        *length = text.len() as c_int;
        if maxLen < *length {
            return Err(invalid!("maxLen is {maxLen}, but the value takes {length} bytes"));
        }
        // SAFETY: `out` holds `maxLen` bytes.
        unsafe { out.as_ptr().copy_from(text.as_ptr(), text.len()) };
        Ok(())
    })
}

/// The names of all settings.
#[unsafe(no_mangle)]
extern "C" fn ncclParamGetAllParameterKeys(
    table: Option<&mut *mut *const c_char>,
    tableLen: Option<&mut c_int>,
) -> ncclResult_t {
    static KEYS: LazyLock<Vec<usize>> = LazyLock::new(|| {
        let leak = |row: &Setting| CString::new(row.name).unwrap_or_default().into_raw() as usize;
        settings::table().iter().map(leak).collect()
    });
    enter("ncclParamGetAllParameterKeys", || {
        let (place, length) = (present("table", table)?, present("tableLen", tableLen)?);
        (*place, *length) = (KEYS.as_ptr().cast_mut().cast(), KEYS.len() as c_int);
        Ok(())
    })
}

/// Logs every setting at the level INFO.
#[unsafe(no_mangle)]
extern "C" fn ncclParamDumpAll() {
    enter("ncclParamDumpAll", || {
        crate::boundary::read_log_settings();
        for setting in settings::table() {
            tracing::info!(target: "ENV", "{}={}", setting.name, value(setting));
        }
        Ok(())
    });
}

/// A setting's value as an integer, if it is one that fits. The next seven are alike.
#[unsafe(no_mangle)]
extern "C" fn ncclParamGetI8(h: ncclParamHandle_t, out: Option<&mut i8>) -> ncclResult_t {
    h.get_integer("ncclParamGetI8", out)
}

#[unsafe(no_mangle)]
extern "C" fn ncclParamGetI16(h: ncclParamHandle_t, out: Option<&mut i16>) -> ncclResult_t {
    h.get_integer("ncclParamGetI16", out)
}

#[unsafe(no_mangle)]
extern "C" fn ncclParamGetI32(h: ncclParamHandle_t, out: Option<&mut i32>) -> ncclResult_t {
    h.get_integer("ncclParamGetI32", out)
}

#[unsafe(no_mangle)]
extern "C" fn ncclParamGetI64(h: ncclParamHandle_t, out: Option<&mut i64>) -> ncclResult_t {
    h.get_integer("ncclParamGetI64", out)
}

#[unsafe(no_mangle)]
extern "C" fn ncclParamGetU8(h: ncclParamHandle_t, out: Option<&mut u8>) -> ncclResult_t {
    h.get_integer("ncclParamGetU8", out)
}

#[unsafe(no_mangle)]
extern "C" fn ncclParamGetU16(h: ncclParamHandle_t, out: Option<&mut u16>) -> ncclResult_t {
    h.get_integer("ncclParamGetU16", out)
}

#[unsafe(no_mangle)]
extern "C" fn ncclParamGetU32(h: ncclParamHandle_t, out: Option<&mut u32>) -> ncclResult_t {
    h.get_integer("ncclParamGetU32", out)
}

#[unsafe(no_mangle)]
extern "C" fn ncclParamGetU64(h: ncclParamHandle_t, out: Option<&mut u64>) -> ncclResult_t {
    h.get_integer("ncclParamGetU64", out)
}
