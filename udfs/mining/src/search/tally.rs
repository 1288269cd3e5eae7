//! Finds the frequent items of some baskets.

use multiversion::multiversion;

use crate::sets::bytes_of;

#[derive(Clone, Copy, Default)]
pub(super) struct Frequent {
    pub item: u32,
    pub count: u32,
    /// A bit for each basket that has it, if there are at most 64.
    pub baskets: u64,
}

#[derive(Default)]
pub(super) struct Tally {
    /// A count or a set of baskets for each item, and all zero between uses.
    cells: Vec<u64>,
    found: Vec<(u32, u64)>,
}

impl Tally {
    /// `items` are so many baskets, each closed by `end_mark`, which is above every item. Fills `frequent` in
    /// the order of the items.
    pub fn count(
        &mut self,
        items: &[u32],
        baskets: u32,
        end_mark: u32,
        min_count: u32,
        frequent: &mut Vec<Frequent>,
    ) {
        self.cells
            .resize(self.cells.len().max(end_mark as usize + 1), 0);
        self.found.resize(self.cells.len() + 1, (0, 0));
        count(
            self,
            items,
            baskets <= u64::BITS,
            end_mark,
            min_count,
            frequent,
        );
    }

    pub fn bytes(&self) -> usize {
        bytes_of(&self.cells) + bytes_of(&self.found)
    }
}

#[multiversion(targets("x86_64+avx2+bmi1+bmi2+popcnt"))]
fn count(
    tally: &mut Tally,
    items: &[u32],
    is_few: bool,
    end_mark: u32,
    min_count: u32,
    frequent: &mut Vec<Frequent>,
) {
    let (cells, found) = (&mut tally.cells[..=end_mark as usize], &mut tally.found[..]);
    if is_few {
        let mut basket = 1_u64;
        for &item in items {
            cells[item as usize] |= basket;
            basket <<= u32::from(item == end_mark);
        }
    } else {
        items.iter().for_each(|&item| cells[item as usize] += 1);
    }
    cells[end_mark as usize] = 0;

    let count_of = |cell: u64| {
        if is_few {
            cell.count_ones()
        } else {
            cell as u32
        }
    };
    let mut length = 0;
    let mut take = |item: u32| {
        let cell = std::mem::take(&mut cells[item as usize]);
        found[length] = (item, cell);
        length += usize::from(count_of(cell) >= min_count);
    };
    // Going through every cell is quicker than sorting, unless few were touched.
    if end_mark as usize <= 3 * items.len() {
        (0..end_mark).for_each(take);
    } else {
        items.iter().for_each(|&item| take(item));
        found[..length].sort_unstable_by_key(|&(item, _)| item);
    }
    frequent.clear();
    frequent.extend(found[..length].iter().map(|&(item, cell)| Frequent {
        item,
        count: count_of(cell),
        baskets: cell,
    }));
}
