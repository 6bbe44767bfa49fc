# Completion of twinroll for fish, which adds file names to the program's offers.
function __twinroll_offers
    set -l words (commandline -opc)
    set -l typed (commandline -ct)
    $words[1] completion --words $words[2..-1] "$typed" 2>/dev/null
end
complete -c twinroll -a '(__twinroll_offers)'
