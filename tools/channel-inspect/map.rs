//! The map of the segments in `stat`.

use std::ops::Range;

use bytesize::ByteSize;
use logchute::inspect::{Finding, FindingKind, SegmentStat, Stat};

const CELLS: u64 = 48;

pub const LEGEND: &str = "# queued   - consumed   X damaged   . unused";

/// One row for each run of segments that look alike.
pub fn rows(stat: &Stat) -> Vec<String> {
    let damage: Vec<_> =
        stat.findings.iter().chain(&stat.history).filter(|it| it.kind != FindingKind::TornTail).collect();
    let mut bars: Vec<_> = stat.segments.iter().map(|it| (it.number, it.bytes, bar(it, &damage))).collect();
    for number in damage.iter().filter(|it| it.kind == FindingKind::Missing).filter_map(|it| it.segment) {
        if let Err(index) = bars.binary_search_by_key(&number, |(number, ..)| *number) {
            bars.insert(index, (number, 0, format!("{:X^width$}", " missing ", width = CELLS as usize)));
        }
    }
    let row = |run: &[(u64, u64, String)]| {
        let ((first, _, bar), last) = (&run[0], run[run.len() - 1].0);
        let numbers = if last == *first { first.to_string() } else { format!("{first}-{last}") };
        format!("{numbers:>11}  {bar}  {}", ByteSize(run.iter().map(|(_, bytes, _)| bytes).sum()))
    };
    bars.chunk_by(|one, other| one.2 == other.2).map(row).collect()
}

fn bar(segment: &SegmentStat, damage: &[&Finding]) -> String {
    let marks = damage.iter().filter(|it| it.segment == Some(segment.number)).filter_map(|it| it.offset);
    let bytes = segment.bytes.max(CELLS);
    let marks: Vec<u64> = marks.map(|offset| offset.min(bytes - 1)).collect();
    let cell = |offsets: Range<u64>| {
        if marks.iter().any(|mark| offsets.contains(mark)) {
            'X'
        } else if segment.queued.iter().any(|queued| queued.start < offsets.end && offsets.start < queued.end)
        {
            '#'
        } else if offsets.start < segment.used_bytes {
            '-'
        } else {
            '.'
        }
    };
    (0..CELLS).map(|index| cell(index * bytes / CELLS..(index + 1) * bytes / CELLS)).collect()
}
