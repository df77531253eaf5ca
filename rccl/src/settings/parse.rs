//! The forms that values take.

use std::num::NonZeroUsize;
use std::ops::RangeInclusive;
use std::time::Duration;

/// An integer in decimal, or in hexadecimal after `0x`.
pub fn integer<T: TryFrom<i128>>(text: &str) -> Option<T> {
    let number = match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
        Some(digits) => i128::from_str_radix(digits, 16),
        None => text.parse(),
    };
    number.ok()?.try_into().ok()
}

pub(super) fn positive(text: &str) -> Option<NonZeroUsize> {
    NonZeroUsize::new(integer(text)?)
}

/// `1`, `true`, `yes` or `on`, or one of their opposites, in any case.
pub fn flag(text: &str) -> Option<bool> {
    let is = |words: [&str; 4]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    let on = is(["1", "true", "yes", "on"]);
    (on || is(["0", "false", "no", "off"])).then_some(on)
}

pub(super) fn within(text: &str, range: RangeInclusive<u8>) -> Option<u8> {
    integer(text).filter(|number| range.contains(number))
}

/// A byte, or -1 for none.
pub(super) fn optional_byte(text: &str) -> Option<Option<u8>> {
    if text == "-1" { Some(None) } else { integer(text).map(Some) }
}

pub(super) fn seconds(text: &str) -> Option<Duration> {
    // A century is as good as for ever, and can be added to any clock.
    const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
    let span = Duration::try_from_secs_f64(text.parse().ok()?).ok()?;
    (!span.is_zero()).then_some(span.min(LONGEST))
}

pub(super) fn choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Option<T> {
    choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)).map(|&(_, value)| value)
}
