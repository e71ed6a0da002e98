#include "views/top/terminal.hpp"

#define NCURSES_NOMACROS  // Its macros have names like `move` and `erase`.
#include <curses.h>

#include <algorithm>
#include <clocale>

namespace sideband::tool {
namespace {

constexpr int kEscape = 27;
constexpr int kDelete = 127;

/// Text that is too long wraps, and is then overwritten by the next row.
void put_row(int row, const std::string& text, attr_t style) {
  ::attrset(static_cast<int>(style));
  ::mvaddstr(row, 0, text.c_str());
  if (::getcury(stdscr) == row) ::hline(' ' | style, COLS);
  ::attrset(A_NORMAL);
  if (::move(row + 1, 0) == OK) ::clrtobot();
}

}  // namespace

Result<std::unique_ptr<Terminal>> Terminal::open() {
  static_cast<void>(std::setlocale(LC_CTYPE, ""));
  SCREEN* const opened = ::newterm(nullptr, stdout, stdin);
  if (opened == nullptr)
    return Error{"this kind of terminal is unknown: check TERM, or use --once"};
  ::cbreak();
  ::noecho();
  ::keypad(stdscr, true);
  ::curs_set(0);
  ::set_escdelay(50);
  ::timeout(100);
  return std::make_unique<Terminal>(opened);
}

Terminal::~Terminal() {
  ::endwin();
  ::delscreen(screen_);
}

void Terminal::draw(const TopView& view) const {
  const auto width = static_cast<std::size_t>(std::max(COLS - 1, 1));
  const TopView::Page page = view.page(width);
  std::string wrapped;
  for (const std::string& warning : page.warnings) wrapped += wrap(warning, "! ", width);
  std::vector<std::string_view> warnings;
  for (std::string_view rest = wrapped;
       !rest.empty() && static_cast<int>(warnings.size()) < LINES / 4;) {
    warnings.push_back(take_until(rest, '\n'));
  }

  ::erase();
  int row = 0;
  for (const std::string& line : page.heading)
    put_row(row++, line, &line == &page.heading.back() ? A_BOLD : A_NORMAL);
  const int footer = LINES - 1 - static_cast<int>(warnings.size());
  const auto room = static_cast<std::size_t>(std::max(footer - row, 1));
  for (std::size_t at = page.selected / room * room; at < page.rows.size() && row < footer; ++at) {
    put_row(row++, page.rows[at], at == page.selected ? A_REVERSE : A_NORMAL);
  }
  row = footer;
  for (const std::string_view line : warnings) put_row(row++, std::string{line}, A_NORMAL);
  put_row(row,
          typing_ ? "Type a filter; Enter keeps it, Esc clears it"
                  : "Enter open  Esc back  s sort  / filter  q quit",
          A_DIM);
  ::refresh();
}

void Terminal::edit_filter(int key, std::string& filter) {
  constexpr std::size_t kMaxLength = 200;
  if (key == kEscape) filter.clear();
  if (key == kEscape || key == '\n' || key == KEY_ENTER) {
    typing_ = false;
  } else if (key == KEY_BACKSPACE || key == kDelete || key == '\b') {
    if (!filter.empty()) filter.pop_back();
  } else if (key >= ' ' && key <= 0xFF && filter.size() < kMaxLength) {
    filter += static_cast<char>(key);
  }
}

bool Terminal::interact(TopView& view) {
  const int key = ::getch();
  if (key == ERR) return true;
  if (typing_) {
    edit_filter(key, view.filter());
    draw(view);
    return true;
  }
  switch (key) {
    case 'q': return false;
    case KEY_UP:
    case 'k': view.move(-1); break;
    case KEY_DOWN:
    case 'j': view.move(1); break;
    case KEY_PPAGE: view.move(-LINES / 2); break;
    case KEY_NPAGE: view.move(LINES / 2); break;
    case '\n':
    case KEY_ENTER:
    case KEY_RIGHT: view.enter(); break;
    case kEscape:
    case kDelete:
    case KEY_BACKSPACE:
    case KEY_LEFT: view.leave(); break;
    case 's': view.next_order(); break;
    case '/': typing_ = true; break;
    default: break;
  }
  draw(view);
  return true;
}

}  // namespace sideband::tool
