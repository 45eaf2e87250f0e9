//! The seeded simulator: the shipped core and store on a simulated clock, network and card.

mod bench;
mod card;
mod chaos;
mod clients;
mod cuts;
mod flash;
mod forwarding;
mod founding;
mod healing;
mod history;
mod jepsen;
mod ledger;
mod logging;
mod members;
mod network;
mod old_images;
mod operator;
mod route;
mod secret;
mod site;
mod sockets;
mod transactions;
mod transactors;
mod uplink;
mod wan;
mod world;
