//! hierarchyid's binary form, whose byte order is the depth-first order of the tree.

/// The lowest label of each range, and its layout: fixed bits, and `x` for the offset in the range.
/// One more bit follows, set if the label ends its level.
const RANGES: [(i64, &str); 11] = [
    (-4_294_971_464, "000101xxxxxxxxxxxxxxxxxxx0xxxxxx0xxx0x1xxx"),
    (-4168, "000110xxxxx0xxx0x1xxx"),
    (-72, "0010xx0x1xxx"),
    (-8, "00111xxx"),
    (0, "01xx"),
    (4, "100xx"),
    (8, "101xxx"),
    (16, "110xx0x1xxx"),
    (80, "1110xxx0xxx0x1xxx"),
    (1104, "11110xxxxx0xxx0x1xxx"),
    (5200, "111110xxxxxxxxxxxxxxxxxxx0xxxxxx0xxx0x1xxx"),
];

pub fn parse(path: &str) -> Option<Vec<u8>> {
    let mut bits = Vec::new();
    for level in path.strip_prefix('/')?.split_inclusive('/') {
        for label in level.split_inclusive('.') {
            let ends_level = label.ends_with('/');
            // A dotted label is stored one higher, to sort after the children of its namesake.
            let label = label
                .strip_suffix(['/', '.'])?
                .parse::<i64>()
                .ok()?
                .checked_add((!ends_level).into())?;
            let (lowest, layout) = RANGES.iter().rfind(|(lowest, _)| *lowest <= label)?;
            let mut left = layout.matches('x').count();
            if (label - lowest) >> left != 0 {
                return None;
            }
            for mark in layout.chars() {
                left -= usize::from(mark == 'x');
                bits.push(if mark == 'x' {
                    (label - lowest) >> left & 1 == 1
                } else {
                    mark == '1'
                });
            }
            bits.push(ends_level);
        }
    }
    let pack = |byte: &[bool]| {
        byte.iter()
            .enumerate()
            .map(|(at, &bit)| u8::from(bit) << (7 - at))
            .sum()
    };
    path.ends_with('/')
        .then(|| bits.chunks(8).map(pack).collect())
}

pub fn format(bytes: &[u8]) -> Option<String> {
    let bits: String = bytes.iter().map(|byte| format!("{byte:08b}")).collect();
    let (mut rest, mut path) = (bits.as_str(), String::from("/"));
    while rest.contains('1') {
        let (lowest, layout) = RANGES.iter().find(|(_, layout)| {
            layout
                .split('x')
                .next()
                .is_some_and(|start| rest.starts_with(start))
        })?;
        let offset = layout
            .chars()
            .zip(rest.chars())
            .filter(|(mark, _)| *mark == 'x')
            .fold(0, |offset, (_, bit)| offset * 2 + i64::from(bit == '1'));
        path += &match rest.get(layout.len()..=layout.len())? {
            "1" => format!("{}/", lowest + offset),
            _ => format!("{}.", lowest + offset - 1),
        };
        rest = &rest[layout.len() + 1..];
    }
    Some(path)
}
