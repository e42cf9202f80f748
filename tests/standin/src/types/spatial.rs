//! geometry and geography in the server's own serialisation, for points, line strings and polygons.

const HAS_Z: u8 = 1;
const HAS_M: u8 = 2;
const VALID: u8 = 4;
const SINGLE_POINT: u8 = 8;
const SINGLE_SEGMENT: u8 = 16;
/// In the order of their OGC type numbers, from 1.
const KINDS: [&str; 3] = ["POINT", "LINESTRING", "POLYGON"];

pub struct Shape {
    pub srid: i32,
    kind: u8,
    /// x, y, z and m; a missing ordinate is NaN.
    figures: Vec<Vec<[f64; 4]>>,
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

impl Shape {
    pub fn from_text(text: &str, srid: i32) -> Option<Self> {
        let text = text.trim().to_ascii_uppercase();
        let (kind, body) = KINDS
            .iter()
            .zip(1..)
            .find_map(|(name, kind)| Some((kind, text.strip_prefix(name)?.trim())))?;
        let point = |text: &str| {
            let mut point = [f64::NAN; 4];
            for (at, ordinate) in text.split_whitespace().enumerate() {
                *point.get_mut(at)? = if ordinate == "NULL" {
                    f64::NAN
                } else {
                    ordinate.parse().ok()?
                };
            }
            (!point[1].is_nan()).then_some(point)
        };
        let figures = match body {
            "EMPTY" => Vec::new(),
            _ => body
                .split(')')
                .map(|figure| figure.trim_matches([' ', ',', '(']))
                .filter(|figure| !figure.is_empty())
                .map(|figure| figure.split(',').map(point).collect())
                .collect::<Option<_>>()?,
        };
        Some(Self {
            srid,
            kind,
            figures,
        })
    }

    /// Little-endian only, which is what the server itself writes.
    pub fn from_wkb(mut bytes: &[u8], srid: i32) -> Option<Self> {
        let input = &mut bytes;
        let count = |input: &mut &[u8]| take(input).map(u32::from_le_bytes);
        let [1] = take(input)? else { return None };
        let code = count(input)?;
        let ordinates =
            *[&[0, 1][..], &[0, 1, 2], &[0, 1, 3], &[0, 1, 2, 3]].get(code as usize / 1000)?;
        let points = |input: &mut &[u8], count: u32| {
            let point = |_| {
                let mut point = [f64::NAN; 4];
                for &at in ordinates {
                    point[at] = f64::from_le_bytes(take(input)?);
                }
                Some(point)
            };
            (0..count).map(point).collect::<Option<Vec<_>>>()
        };
        let figure = |input: &mut &[u8]| count(input).and_then(|count| points(input, count));
        let (kind, mut figures) = match code % 1000 {
            1 => (1, vec![points(input, 1)?]),
            2 => (2, vec![figure(input)?]),
            3 => (
                3,
                (0..count(input)?)
                    .map(|_| figure(input))
                    .collect::<Option<_>>()?,
            ),
            4 if count(input)? == 0 => (1, Vec::new()),
            _ => return None,
        };
        figures.retain(|figure| !figure.is_empty());
        input.is_empty().then_some(Self {
            srid,
            kind,
            figures,
        })
    }

    fn has(&self, ordinate: usize) -> bool {
        self.figures
            .iter()
            .flatten()
            .any(|point| !point[ordinate].is_nan())
    }

    /// geography keeps latitude first.
    pub fn serialize(&self, geography: bool) -> Vec<u8> {
        let points: Vec<_> = self.figures.iter().flatten().collect();
        let brief = match (self.kind, points.len()) {
            (1, 1) => SINGLE_POINT,
            (2, 2) => SINGLE_SEGMENT,
            _ => 0,
        };
        let mut out = self.srid.to_le_bytes().to_vec();
        out.extend([
            1,
            VALID | brief | (HAS_Z * u8::from(self.has(2))) | (HAS_M * u8::from(self.has(3))),
        ]);
        if brief == 0 {
            out.extend((points.len() as u32).to_le_bytes());
        }
        let first = usize::from(geography);
        out.extend(
            points
                .iter()
                .flat_map(|point| [point[first], point[1 - first]])
                .flat_map(f64::to_le_bytes),
        );
        for ordinate in [2, 3].into_iter().filter(|&ordinate| self.has(ordinate)) {
            out.extend(
                points
                    .iter()
                    .flat_map(|point| point[ordinate].to_le_bytes()),
            );
        }
        if brief == 0 {
            out.extend((self.figures.len() as u32).to_le_bytes());
            let mut start = 0;
            for figure in &self.figures {
                // A stroke, or a polygon's outer or inner ring.
                out.push(if self.kind != 3 {
                    1
                } else if start == 0 {
                    2
                } else {
                    0
                });
                out.extend((start as u32).to_le_bytes());
                start += figure.len();
            }
            // One shape, with no parent, and its first figure.
            out.extend(
                [1, -1, -i32::from(points.is_empty())]
                    .into_iter()
                    .flat_map(i32::to_le_bytes),
            );
            out.push(self.kind);
        }
        out
    }

    pub fn deserialize(mut bytes: &[u8], geography: bool) -> Option<Self> {
        let input = &mut bytes;
        let srid = i32::from_le_bytes(take(input)?);
        let [_version, flags] = take(input)?;
        let brief = flags & (SINGLE_POINT | SINGLE_SEGMENT);
        let count = if brief == 0 {
            u32::from_le_bytes(take(input)?)
        } else {
            (brief / SINGLE_POINT).into()
        };
        let mut points = Vec::new();
        for _ in 0..count {
            let (a, b) = (
                f64::from_le_bytes(take(input)?),
                f64::from_le_bytes(take(input)?),
            );
            points.push(if geography {
                [b, a, f64::NAN, f64::NAN]
            } else {
                [a, b, f64::NAN, f64::NAN]
            });
        }
        for (ordinate, flag) in [(2, HAS_Z), (3, HAS_M)] {
            for point in points.iter_mut().filter(|_| flags & flag != 0) {
                point[ordinate] = f64::from_le_bytes(take(input)?);
            }
        }
        if brief != 0 {
            return Some(Self {
                srid,
                kind: count as u8,
                figures: vec![points],
            });
        }
        let mut starts = Vec::new();
        for _ in 0..u32::from_le_bytes(take(input)?) {
            let [_attribute, start @ ..] = take::<5>(input)?;
            starts.push(u32::from_le_bytes(start) as usize);
        }
        starts.push(points.len());
        let figures = starts
            .windows(2)
            .map(|span| Some(points.get(span[0]..span[1])?.to_vec()))
            .collect::<Option<_>>()?;
        let [.., kind @ 1..=3] = take::<13>(input)? else {
            return None;
        };
        Some(Self {
            srid,
            kind,
            figures,
        })
    }

    fn ordinates(&self, with_zm: bool) -> Vec<usize> {
        (0..4)
            .filter(|&ordinate| ordinate < 2 || (with_zm && self.has(ordinate)))
            .collect()
    }

    pub fn to_wkb(&self, with_zm: bool) -> Vec<u8> {
        let ordinates = self.ordinates(with_zm);
        // WKB has no empty point; the server writes an empty multi-point.
        let kind = if self.kind == 1 && self.figures.is_empty() {
            4
        } else {
            u32::from(self.kind)
        };
        let dimensions: u32 = ordinates[2..]
            .iter()
            .map(|&ordinate| (ordinate as u32 - 1) * 1000)
            .sum();
        let mut out = vec![1];
        out.extend((kind + dimensions).to_le_bytes());
        if self.kind == 3 || self.figures.is_empty() {
            out.extend((self.figures.len() as u32).to_le_bytes());
        }
        for figure in &self.figures {
            if self.kind != 1 {
                out.extend((figure.len() as u32).to_le_bytes());
            }
            out.extend(
                figure
                    .iter()
                    .flat_map(|point| ordinates.iter().flat_map(|&at| point[at].to_le_bytes())),
            );
        }
        out
    }

    pub fn to_text(&self, with_zm: bool) -> String {
        let width = self.ordinates(with_zm).last().map_or(2, |last| last + 1);
        let point = |point: &[f64; 4]| {
            let spell = |n: &f64| {
                if n.is_nan() {
                    "NULL".into()
                } else {
                    n.to_string()
                }
            };
            point[..width]
                .iter()
                .map(spell)
                .collect::<Vec<_>>()
                .join(" ")
        };
        let figure = |points: &Vec<_>| {
            format!(
                "({})",
                points.iter().map(point).collect::<Vec<_>>().join(", ")
            )
        };
        let (name, body) = (
            KINDS[usize::from(self.kind) - 1],
            self.figures
                .iter()
                .map(figure)
                .collect::<Vec<_>>()
                .join(", "),
        );
        match self.kind {
            _ if self.figures.is_empty() => format!("{name} EMPTY"),
            3 => format!("{name} ({body})"),
            _ => format!("{name} {body}"),
        }
    }
}
