//! Numbers as PostGIS writes them.

use std::io::Write;

/// Appends the shortest digits that read back as `value`, rounded to at most `decimals` places.
pub(super) fn write(value: f64, decimals: usize, out: &mut Vec<u8>) {
    let size = value.abs();
    if !value.is_finite() {
        let sign = if value < 0.0 { "-" } else { "" };
        return out.extend(
            [sign, if value.is_nan() { "NaN" } else { "Infinity" }]
                .concat()
                .bytes(),
        );
    }
    let start = out.len();
    out.extend((value < 0.0).then_some(b'-'));
    let mut buffer = ryu::Buffer::new();
    let mut exponent = None;
    if size == 0.0 || (1e-5..1e15).contains(&size) {
        round(buffer.format_finite(size).as_bytes(), decimals, out);
    } else if size > 1e-8 && size < 1.0 {
        round(size.to_string().as_bytes(), decimals, out);
    } else {
        let text = format!("{size:e}");
        let (digits, power) = text.split_once('e').expect("the format has an exponent");
        round(digits.as_bytes(), decimals, out);
        exponent = power.parse::<i32>().ok();
    }
    if out[start..] == *b"-0" {
        out.remove(start);
    }
    if let Some(exponent) = exponent {
        write!(out, "e{exponent:+}").expect("a Vec takes every write");
    }
}

/// Appends plain decimal digits, rounded half to even and without trailing zeros.
fn round(digits: &[u8], decimals: usize, out: &mut Vec<u8>) {
    let Some(point) = digits.iter().position(|&digit| digit == b'.') else {
        return out.extend(digits);
    };
    let start = out.len();
    let (kept, cut) = digits.split_at(digits.len().min(point + 1 + decimals));
    out.extend(kept);
    let is_odd = || {
        kept.iter()
            .rfind(|&&digit| digit != b'.')
            .is_some_and(|d| d % 2 == 1)
    };
    if cut > b"5".as_slice() || cut == b"5" && is_odd() {
        let mut places = out[start..]
            .iter_mut()
            .rev()
            .filter(|digit| **digit != b'.');
        let absorbed = places.any(|digit| {
            *digit = if *digit == b'9' { b'0' } else { *digit + 1 };
            *digit != b'0'
        });
        if !absorbed {
            out.insert(start, b'1');
        }
    }
    while out.pop_if(|digit| *digit == b'0').is_some() {}
    out.pop_if(|point| *point == b'.');
}
