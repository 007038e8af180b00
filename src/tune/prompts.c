#include "tune/prompts.h"

#include "base/span.h"

/* A prompt is a frame with a subject in place of its @. Each list has an entry to a line, and at least one. */
typedef struct {
    const char *frames, *subjects;
} genre;

// clang-format off
static const genre GENRES[] = {
    {"Explain @.\nCan you describe @? Give an example.\nWhat should a student know about @?\n"
     "Explain @ step by step, in simple terms.\nWhat are the main principles behind @, and why do they matter?\n"
     "How would you teach @ to a beginner?\nDiscuss @ and its practical applications.\n",
     "how vaccines train the immune system\nplate tectonics\nthe life cycle of a star\nnatural selection\n"
     "how a battery stores energy\nthe greenhouse effect\nelectromagnetic induction\nhow neural networks learn\n"
     "acids and bases\ngene editing\nthe second law of thermodynamics\nhow aircraft generate lift\n"
     "public-key cryptography\nthe water cycle\nspecial relativity\nhow cells divide\nradioactive decay\n"
     "the design of a wind farm\nhow the heart pumps blood\nstatistical significance\nchemical bonding\n"
     "how the internet routes data\nocean currents\nthe structure of the atom\nhow memory works in the brain\n"
     "food webs in an ecosystem\nhow dams are engineered\nsound waves and resonance\noverfitting in data science\n"
     "Newton's laws of motion\ndatabase indexes\nhow telescopes find planets\nenzymes and metabolism\n"
     "semiconductors\nwater treatment in cities\noperating system scheduling\nforecasting the weather\n"},
    {"Write a Python function that @.\nImplement a program that @. Explain how it works.\n"
     "Write a JavaScript function that @.\nIn Python, write code that @, and give its time complexity.\n"
     "Write a C++ program that @.\nI need an efficient algorithm that @. Show the code.\n"
     "Write a Java method that @.\nGive me a function that @, with a few test cases.\n"
     "Using Python, develop a script that @.\n",
     "checks whether a string is a palindrome\nreverses a linked list\nlists the primes below n\n"
     "merges overlapping intervals\nreads a CSV file and averages a column\ndoes a binary search\n"
     "checks that brackets are balanced\nfinds the shortest path in a graph\ntransposes a matrix\n"
     "removes duplicates from a list\ncomputes a factorial recursively\nsorts an array with quicksort\n"
     "computes the height of a tree\ngroups anagrams together\nkeeps an LRU cache\nvalidates an email address\n"
     "finds two numbers with a given sum\nconverts Roman numerals to integers\nsolves the knapsack problem\n"
     "downloads a page and prints its links\nmodels a bank account as a class\nrotates an array by k places\n"
     "finds the greatest common divisor\nrenames every image in a folder\ngenerates all permutations of a string\n"
     "implements a queue with two stacks\nflattens a nested dictionary\nplays a number guessing game\n"
     "finds the maximum subarray sum\ncounts the vowels in a sentence\nserves a small REST API\n"
     "computes the edit distance of two words\nshows a to-do list on a web page\ndetects a cycle in a graph\n"
     "queries a table of orders with SQL\nretries a failed request three times\nplots a histogram of random data\n"},
    {"Write a short story about @.\nCompose a blog post about @.\nWrite a vivid, descriptive passage about @.\n"
     "Write a poem about @.\nDraft the opening scene of a novel about @.\nWrite a diary entry about @.\n"
     "Create a dialogue between two friends about @.\n",
     "a lighthouse keeper's last night\na weekend in Lisbon\na robot that learns to paint\na lost dog\n"
     "the first snow of winter\na detective with no clues\nmoving to a new city\na grandmother's recipe\n"
     "a dragon afraid of heights\nhiking in the Andes\na letter that arrives forty years late\na night market\n"
     "the crew of a failing starship\nlearning the violin at sixty\nan abandoned library\na storm at sea\n"
     "two rival bakers\na child's first day at school\na village festival in India\na door in the forest\n"
     "running a first marathon\na soldier coming home\na train ride across Siberia\nan unlikely friendship\n"
     "a city under the ocean\nan old photograph\na thief with a conscience\nsunrise in the desert\n"
     "a musician who loses her hearing\n"},
    {"@\n@ Show your work.\nSolve this step by step: @\n@ Explain your reasoning.\n@\n",
     "A train covers 180 km in 2.5 hours. How far does it go in 4 hours?\nSolve 3x + 7 = 2x - 5 for x.\n"
     "A jacket costs $80 after a 20% discount. What was the original price?\nFind the roots of x^2 - 5x + 6 = 0.\n"
     "A bag has 4 red and 6 blue balls. What is the probability of drawing two red ones?\n"
     "What is the area of a circle whose circumference is 31.4 cm?\nDifferentiate f(x) = x^3 ln(x).\n"
     "Mia is twice as old as Tom. In 6 years their ages will add up to 48. How old is each?\n"
     "What is the sum of the first 40 odd numbers?\nFind the line through the points (1, 2) and (4, 11).\n"
     "In how many ways can 5 people sit in a row if two must be neighbors?\nProve that the square root of 2 is irrational.\n"
     "One pipe fills a tank in 6 hours and another in 3. How long do both take?\nSolve 2a + b = 11 and a - b = 1.\n"
     "I invest $2000 at 5% a year. How much do I have after 3 years?\nFind the least common multiple of 18 and 30.\n"
     "A rectangle's perimeter is 36 and its length is twice its width. Find its area.\nIntegrate 2x + 3 from 0 to 4.\n"
     "Find the mean, median and variance of 3, 7, 7, 9 and 14.\nFor which x is 4 - 2x > 10?\n"
     "A farmer sells 12 eggs for $3 and has 15 hens that each lay one a day. What does she earn in 4 weeks?\n"
     "A 13 m ladder stands 5 m from a wall. How high does it reach?\nIf g(t) = 2t^2 - t + 1, what is g(-3)?\n"
     "Of 30 pupils, 18 play chess, 15 swim and 5 do neither. How many do both?\nSimplify (3/4 + 5/6) / (2/3).\n"
     "What is the remainder when 2^20 is divided by 7?\nA fair coin is tossed 4 times. How likely are exactly 2 heads?\n"
     "Ann is taller than Bo, and Cy is shorter than Bo. Who is the shortest?\nWhat comes next: 2, 6, 12, 20, 30?\n"
     "All cats are mammals and some mammals swim. Does it follow that some cats swim?\n"
     "With a 3 liter jug and a 5 liter jug, how do you measure 4 liters?\n"
     "If the day before yesterday was Friday, what day is it ten days from now?\n"
     "One of nine coins is lighter. How do you find it in two weighings?\n"
     "A neighbor's lights are on all night and his mail is piling up. What could explain this?\n"
     "One guard always lies and one never does. What do you ask to find the safe door?\n"
     "Sales of ice cream and cases of sunburn rise together. Does one cause the other?\n"
     "A box holds 24 pens. Lee takes a third, and Kim takes half of the rest. How many are left?\n"},
    {"Discuss @.\nWhat are the most important things to understand about @?\nWrite a short essay on @.\n"
     "Analyze @ and its impact on society.\nList five key points about @, and explain each.\n"
     "What are the different views on @? Compare them.\nOutline a lecture on @.\n",
     "the fall of the Roman Empire\ninflation and interest rates\nutilitarian ethics\nthe French Revolution\n"
     "free trade and tariffs\nthe Renaissance in art\nthe separation of powers\nfree will\nthe Cold War\n"
     "privacy in the digital age\nShakespeare's tragedies\nthe Industrial Revolution\nuniversal basic income\n"
     "Buddhist philosophy\nthe civil rights movement\ncopyright law\nthe Silk Road\ncognitive biases\n"
     "the history of jazz\nimmigration policy\nthe causes of the First World War\nsupply and demand\n"
     "artificial intelligence and jobs\nancient Egyptian religion\nhow languages change\nurban planning\n"
     "the end of colonial rule in Africa\nreform of public education\nthe language of cinema\n"},
    {"@\nStay in character. @\nLet's play a role. @\n",
     "You are a pirate captain. Persuade me to join your crew.\nAct as a career coach. I hate my job; what now?\n"
     "You are Marie Curie. Tell me about your work.\nPretend to be a tour guide in Kyoto, and welcome our group.\n"
     "You are a therapist. I feel anxious all the time.\nAs a chef, tell me how to save a bland soup.\n"
     "You are an alien visiting Earth. What puzzles you?\nImagine you are a river. Describe your journey.\n"
     "You are a lawyer. My landlord kept my deposit.\nBe a sports commentator at the end of a close final.\n"
     "You are Socrates. What is a good life?\nAct as an interviewer for a software job, and begin.\n"
     "You are a wizard in a tavern. Offer me a quest.\nAs a nurse, tell me how to care for a sprained ankle.\n"
     "You are a startup's founder. Why should I invest?\nSpeak as a grumpy cat about your owner.\n"
     "You are a physics teacher. I do not understand momentum.\nYou are a queen on the eve of battle. Address your army.\n"
     "Act as a financial adviser. I am 30 and have no savings.\nYou are an astronaut. What is a day in orbit like?\n"
     "You are a stand-up comedian. Talk about airports.\nYou work in customer support. My order came broken.\n"
     "Imagine you are a time traveler from 2200. What has changed?\n"},
    {"How do I @?\nGive me a plan to @.\nWhat is the best way to @? Mention common mistakes.\n"
     "Write an email to a colleague asking for help to @.\nI want to @. What are my options, with pros and cons?\n"
     "Write a persuasive message that urges people to @.\nSuggest some creative ideas to help me @.\n",
     "prepare for a job interview\nsleep better\nstart a small business\nlearn Spanish in six months\n"
     "bake sourdough bread\nresolve a conflict at work\nbuy a first home\nlaunch a new product\ntrain a puppy\n"
     "reduce household waste\ngive a good presentation\neat well on a budget\nplan a week in Italy\n"
     "secure a home network\nmanage a remote team\ngrow vegetables on a balcony\nstudy for final exams\n"
     "ask for a raise\norganize a charity event\nchoose a laptop\nget fit after forty\napologize to a friend\n"
     "write a research proposal\nfix a slow website\nvolunteer in the community\nsave for retirement\n"
     "improve customer satisfaction\nhelp a child enjoy reading\nset up a Git workflow\n"},
    {"Summarize this, and list its key facts: @\nExtract the names and numbers as JSON: @\n"
     "Rewrite this in a formal tone: @\n@ Write three questions about this text, and answer them.\n"
     "Put the information in a table, then comment on it: @\n@ What can we conclude from this?\n"
     "Translate into French, then into German: @\n@ Expand this into a news report.\n"
     "Classify the tone of this text, and justify your answer with quotes: @\n",
     "Norvale Foods earned $4.2 million in 2021 and $5.1 million in 2022, while its rival Brightway fell from $6 million to $4.8 million.\n"
     "Dr. Amara Okafor of Leeds University followed 1,200 adults for nine years, and found that daily walks cut heart disease by 18%.\n"
     "The hotel was spotless and Pedro at the desk was lovely, but the wifi kept dropping and breakfast cost 25 euros.\n"
     "Hi team, Thursday's review moves to 3 pm in room 12. Priya will bring the budget, and Jonas still owes us the slides.\n"
     "The Harlow Tigers beat Eastport 3-1 on Saturday. Diaz scored twice, and keeper Lindqvist saved a late penalty.\n"
     "Founded in 1683 on the river Aune, Kelmouth grew rich on wool, lost half its houses to fire in 1790, and now has 42,000 people.\n"
     "The Zenith X2 weighs 1.1 kg, lasts 14 hours and costs $899. The Orbis Pro weighs 1.6 kg, lasts 9 hours and costs $649.\n"
     "Mayor Helen Voss said that the new tram line will open in May, two years late and 30 million over budget.\n"
     "me and sam was gonna fix the server friday but the backups didnt work so its still down, sorry about that\n"
     "The patient, 54, reports a cough and mild fever since March 3. She takes metformin and is allergic to penicillin.\n"
     "In her novel The Salt Garden, Ines Marlow follows three sisters who inherit a failing vineyard and a family secret.\n"
     "Flight 208 leaves Oslo at 07:45 and reaches Madrid at 11:30. Flight 311 leaves at 13:10 and stops in Zurich.\n"
     "Rainfall was 82 mm in April, 40 mm in May and 12 mm in June, and the wheat harvest dropped by a fifth.\n"
     "I waited three weeks for this blender. It is loud, it leaks, and nobody at Kitchenova answers the phone.\n"
     "The probe Halcyon, launched in 2031, found water ice and traces of methane near the south pole of the moon.\n"
     "Tenants must give 60 days of notice, may keep one pet, and pay a fee of $50 if the rent is five days late.\n"
     "Order 1043: 3 desks at $120, 6 chairs at $45 and 2 lamps at $30, to be sent to Akira Tanaka by June 9.\n"},
};
// clang-format on

static size_t count_lines(const char *list) {
    size_t n = 1;
    for (; list[1]; list++) n += *list == '\n';
    return n;
}

/* The lines repeat for ever. */
static cria_str line_at(const char *list, size_t index) {
    for (index %= count_lines(list); index > 0; index--) list = strchr(list, '\n') + 1;
    return (cria_str){list, strcspn(list, "\n")};
}

void cria_tuning_prompt(uint32_t index, cria_buffer *out) {
    const genre *chosen = &GENRES[index % CRIA_COUNT(GENRES)];
    size_t turn = index / CRIA_COUNT(GENRES);
    /* The lengths of a genre's two lists have no common factor, so all pairs come before any comes again. */
    cria_str frame = line_at(chosen->frames, turn);
    size_t gap = cria_str_find(frame, cria_str_of("@"));
    cria_buffer_append(out, cria_str_slice(frame, 0, gap));
    cria_buffer_append(out, line_at(chosen->subjects, turn));
    cria_buffer_append(out, cria_str_slice(frame, gap + 1, frame.len));
}

bool cria_tuning_prompt_is_held_out(uint32_t index) {
    enum { PERIOD = 8 };
    return index / CRIA_COUNT(GENRES) % count_lines(GENRES[index % CRIA_COUNT(GENRES)].subjects) % PERIOD == 1;
}
