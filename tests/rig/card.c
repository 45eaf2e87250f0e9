// A flash card as one FUSE file, for a loop device to sit on: card IMAGE MOUNTPOINT, where both are files.
//
// Each line of stdin is a command, answered with a line on stdout. The program ends when stdin does.
//
//   speed BYTES WRITES READS FLUSH_MICROSECONDS   the first three are a second's worth; 0 is no limit
//   fail WRITES FLUSHES                           1 makes them fail with EIO, 0 mends them
//   cut PERCENT SEED                              drops that share of the unflushed pages, answers with their number, and
//                                                 fails everything until the next `fail 0 0`
//
// A cut waits a moment for the next flush, since that is when most is at stake.
// Writes go straight to the image, and what they replace is kept until the next flush. One thread serves one request at a time.

#define _GNU_SOURCE
#define _FILE_OFFSET_BITS 64
#define FUSE_USE_VERSION 34

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <fuse3/fuse_lowlevel.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

enum { PAGE_BYTES = 4096, CUT_WAIT_MS = 100, NO_CUT = -1 };

struct old_page {
    off_t number;
    char bytes[PAGE_BYTES];
};

static int image;
static off_t image_bytes;
static bool writes_fail, flushes_fail;
static int coming_cut_percent = NO_CUT;
static double bytes_per_second, writes_per_second, reads_per_second, flush_microseconds;

static struct old_page *old_pages;
static size_t old_count, old_capacity;
static bool *is_unflushed; // by page number

static void *checked(void *memory) {
    if (!memory) err(1, "out of memory");
    return memory;
}

static void read_image(void *bytes, size_t size, off_t offset) {
    if (pread(image, bytes, size, offset) != (ssize_t)size) err(1, "cannot read the image");
}

static void write_image(const void *bytes, size_t size, off_t offset) {
    if (pwrite(image, bytes, size, offset) != (ssize_t)size) err(1, "cannot write the image");
}

static void remember(off_t number) {
    if (is_unflushed[number]) return;
    is_unflushed[number] = true;
    if (old_count == old_capacity) {
        old_capacity = 2 * old_capacity + 256;
        old_pages = checked(reallocarray(old_pages, old_capacity, sizeof *old_pages));
    }
    struct old_page *page = &old_pages[old_count++];
    page->number = number;
    read_image(page->bytes, PAGE_BYTES, number * PAGE_BYTES);
}

// Each unflushed page is either dropped or made durable. Returns how many were dropped.
static size_t settle(int dropped_percent) {
    size_t dropped = 0;
    for (const struct old_page *page = old_pages; old_count; page++, old_count--) {
        is_unflushed[page->number] = false;
        if (random() % 100 < dropped_percent) {
            write_image(page->bytes, PAGE_BYTES, page->number * PAGE_BYTES);
            dropped++;
        }
    }
    return dropped;
}

static void cut_if_asked(void) {
    if (coming_cut_percent == NO_CUT) return;
    printf("%zu\n", settle(coming_cut_percent));
    coming_cut_percent = NO_CUT;
    writes_fail = flushes_fail = true;
}

static void obey_one_command(void) {
    char line[128];
    int seed, writes, flushes;
    if (!fgets(line, sizeof line, stdin)) exit(0);
    if (sscanf(line, "cut %d %d", &coming_cut_percent, &seed) == 2) {
        srandom(seed);
        return;
    }
    if (sscanf(line, "fail %d %d", &writes, &flushes) == 2) {
        writes_fail = writes;
        flushes_fail = flushes;
    } else if (sscanf(line, "speed %lf %lf %lf %lf", &bytes_per_second, &writes_per_second, &reads_per_second, &flush_microseconds) != 4) {
        errx(2, "unknown command: %s", line);
    }
    puts("0");
}

static void stay_busy(double seconds) {
    if (seconds > 0) nanosleep(&(struct timespec){.tv_sec = seconds, .tv_nsec = (seconds - (time_t)seconds) * 1e9}, NULL);
}

// Small requests are limited by their number and large ones by their size.
static void transfer(size_t size, double requests_per_second) {
    double by_size = bytes_per_second ? size / bytes_per_second : 0;
    double by_number = requests_per_second ? 1 / requests_per_second : 0;
    stay_busy(by_size > by_number ? by_size : by_number);
}

static void on_getattr(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *) {
    fuse_reply_attr(request, &(struct stat){.st_ino = inode, .st_mode = S_IFREG | 0600, .st_nlink = 1, .st_size = image_bytes}, 1e6);
}

static void on_open(fuse_req_t request, fuse_ino_t, struct fuse_file_info *file) {
    file->direct_io = true; // a page cache above the card would outlive a power cut
    fuse_reply_open(request, file);
}

static void on_read(fuse_req_t request, fuse_ino_t, size_t size, off_t offset, struct fuse_file_info *) {
    transfer(size, reads_per_second);
    struct fuse_bufvec data = FUSE_BUFVEC_INIT(size);
    data.buf[0] = (struct fuse_buf){.size = size, .flags = FUSE_BUF_IS_FD | FUSE_BUF_FD_SEEK, .fd = image, .pos = offset};
    fuse_reply_data(request, &data, 0);
}

static void on_write(fuse_req_t request, fuse_ino_t, const char *bytes, size_t size, off_t offset, struct fuse_file_info *) {
    transfer(size, writes_per_second);
    off_t end = offset + size;
    if (writes_fail || end > image_bytes) {
        fuse_reply_err(request, EIO);
        return;
    }
    for (off_t number = offset / PAGE_BYTES; number * PAGE_BYTES < end; number++) remember(number);
    write_image(bytes, size, offset);
    fuse_reply_write(request, size);
}

// A failed flush loses its pages, so that whoever flushes again without writing again is caught.
static void on_fsync(fuse_req_t request, fuse_ino_t, int, struct fuse_file_info *) {
    cut_if_asked();
    stay_busy(flush_microseconds / 1e6);
    settle(flushes_fail ? 100 : 0);
    fuse_reply_err(request, flushes_fail ? EIO : 0);
}

int main(int count, char **arguments) {
    if (count != 3) errx(2, "usage: card IMAGE MOUNTPOINT");
    if ((image = open(arguments[1], O_RDWR)) < 0) err(1, "cannot open %s", arguments[1]);
    image_bytes = lseek(image, 0, SEEK_END);
    is_unflushed = checked(calloc(image_bytes / PAGE_BYTES + 1, sizeof *is_unflushed));
    prctl(PR_SET_TIMERSLACK, 1); // the default would add a tenth to each read
    setbuf(stdin, NULL);         // poll cannot see into a buffer
    setlinebuf(stdout);

    struct fuse_lowlevel_ops operations = {.getattr = on_getattr, .open = on_open, .read = on_read, .write = on_write, .fsync = on_fsync};
    struct fuse_args options = FUSE_ARGS_INIT(1, arguments);
    struct fuse_session *session = fuse_session_new(&options, &operations, sizeof operations, NULL);
    if (!session || fuse_session_mount(session, arguments[2])) errx(1, "cannot mount %s", arguments[2]);

    struct pollfd inputs[] = {{.fd = STDIN_FILENO, .events = POLLIN}, {.fd = fuse_session_fd(session), .events = POLLIN}};
    struct fuse_buf request = {0};
    for (int ready; (ready = poll(inputs, 2, coming_cut_percent == NO_CUT ? -1 : CUT_WAIT_MS)) >= 0;) {
        if (!ready) {
            cut_if_asked();
        } else if (inputs[0].revents) {
            obey_one_command();
        } else if (fuse_session_receive_buf(session, &request) > 0) {
            fuse_session_process_buf(session, &request);
        } else {
            break;
        }
    }
    errx(1, "lost the connection to the kernel");
}
