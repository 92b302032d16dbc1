// An Uno under simavr, with its UART on a pseudo-terminal. It links GPL-3 libraries, so it is built, never shipped.
// SIGUSR1 resets it, and each SIGUSR2 presses or releases the button on pin 2.
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <avr_ioport.h>
#include <avr_uart.h>
#include <parts/uart_pty.h>
#include <sim_avr.h>
#include <sim_elf.h>

enum { MILLISECOND = 16000 };  // cycles

static volatile sig_atomic_t signalled;
static avr_cycle_count_t spoke_at;

static void note(int number) { signalled = number; }

// simavr would sleep in real time. Not sleeping while the UART talks lets relayed data through three times as fast.
static void doze(avr_t *chip, avr_cycle_count_t cycles) {
  static avr_cycle_count_t woke_at;
  if (chip->cycle - spoke_at < 20 * MILLISECOND || chip->cycle - woke_at < MILLISECOND) return;
  woke_at = chip->cycle;
  usleep(1000);
}

static void note_speech(avr_irq_t *irq, uint32_t byte, void *chip) { spoke_at = ((avr_t *)chip)->cycle; }

int main(int count, char **arguments) {
  static elf_firmware_t firmware;
  static uart_pty_t uart;
  avr_t *chip = avr_make_mcu_by_name("atmega328p");
  if (count != 2 || elf_read_firmware(arguments[1], &firmware)) return 2;
  firmware.frequency = 1000 * MILLISECOND;
  firmware.vcc = firmware.avcc = firmware.aref = 5000;
  avr_init(chip);
  avr_load_firmware(chip, &firmware);
  chip->sleep = doze;
  avr_irq_register_notify(avr_io_getirq(chip, AVR_IOCTL_UART_GETIRQ('0'), UART_IRQ_OUTPUT), note_speech, chip);
  uart_pty_init(chip, &uart);
  uart_pty_connect(&uart, '0');

  prctl(PR_SET_PDEATHSIG, SIGKILL);
  signal(SIGUSR1, note);
  signal(SIGUSR2, note);
  printf("port %s\n", uart.pty.slavename);
  fflush(stdout);

  for (int is_pressed = 0; avr_run(chip) < cpu_Done;) {
    if (!signalled) continue;
    if (signalled == SIGUSR1) avr_reset(chip);
    if (signalled == SIGUSR2) {
      is_pressed = !is_pressed;
      avr_ioport_external_t button = {.name = 'D', .mask = 1 << 2, .value = !is_pressed << 2};
      avr_ioctl(chip, AVR_IOCTL_IOPORT_SET_EXTERNAL('D'), &button);
      avr_raise_irq(avr_io_getirq(chip, AVR_IOCTL_IOPORT_GETIRQ('D'), 2), !is_pressed);
    }
    signalled = 0;
  }
  return 1;
}
