mod edges;
mod products;
mod random;
mod rows;
mod scalars;
mod sizes;
mod symbols;
mod views;
mod windows;

use crate::case::Case;

pub fn all() -> Vec<Case> {
    let groups = [
        ("scalars", scalars::cases()),
        ("views", views::cases()),
        ("rows", rows::cases()),
        ("products", products::cases()),
        ("windows", windows::cases()),
        ("edges", edges::cases()),
        ("symbols", symbols::cases()),
        ("sizes", sizes::cases()),
        ("random", random::cases()),
    ];
    let named = |(group, cases): (_, Vec<Case>)| cases.into_iter().map(move |it| it.within(group));
    groups.into_iter().flat_map(named).collect()
}
